# yaml-language-server: $schema=../../policy-test.schema.json
policy: ../teams/policy.yaml
tests:
  - name: the ML team's rule reaches the GPU pool
    node: {name: gpu-1, labels: {example.com/pool: gpu}}
    expect: {taints: ["ml.example.com/training:NoSchedule"]}

  - name: and no other
    node: {name: web-1, labels: {example.com/pool: web}}
    expect: {absent: {taints: ["*"]}}

  - name: the shop's rule reaches its own namespaces
    secret: {name: db, namespace: shop-eu}
    expect: {labels: {shop.example.com/owner: checkout}}

  - name: and no others
    secret: {name: db, namespace: billing}
    expect: {absent: {labels: ["*"]}}
