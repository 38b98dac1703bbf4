# Keeps GPU nodes for the pods that tolerate `dedicated=gpu`, from the moment they register.
# Declare the same taint to Karpenter or cluster-autoscaler: see docs/autoscalers.md.
version: 2
nodes:
  - name: gpu-pool
    match: {selector: "example.com/pool in (gpu, gpu-spot)"}
    taints:
      present: ["dedicated=gpu:NoSchedule"]
    labels:
      present: {example.com/tier: premium}

  - name: pool-is-fixed
    protect:
      labels: [example.com/pool]
      allow: {groups: [platform-admins, "system:masters"]}
