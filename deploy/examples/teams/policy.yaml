# The platform team owns this file, and says here what each other team's file may reach.
# Install with:
#   --set-file policy=policy.yaml --set-file 'policyFiles.ml\.yaml=ml.yaml' --set-file 'policyFiles.shop\.yaml=shop.yaml'
version: 2
include:
  - file: ml.yaml
    within:
      selector: example.com/pool=gpu
      keys: ["ml.example.com/*"]
  - file: shop.yaml
    within:
      namespaces: ["shop-*"]
      keys: ["shop.example.com/*"]
nodes:
  # Nobody else can move a node into the ML team's reach, or out of it.
  - name: pool-is-fixed
    protect:
      labels: [example.com/pool]
      allow: {groups: [platform-admins]}
