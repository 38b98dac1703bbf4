# Names each node's instance family, so that a workload need not list instance types, and keeps
# Karpenter from consolidating the accelerated nodes that have eight GPUs.
version: 2
nodes:
  - name: accelerated
    match:
      labels: {node.kubernetes.io/instance-type: ["p4d.*", "p5.*", "g5.*"]}
    labels:
      present: {example.com/family: accelerated}

  - name: general
    match:
      labels: {node.kubernetes.io/instance-type: "m*"}
      except:
        labels: {node.kubernetes.io/instance-type: "mac*"}
    labels:
      present: {example.com/family: general}

  - name: training
    match:
      selector: example.com/family=accelerated
      capacity: {nvidia.com/gpu: ">=8"}
    annotations:
      present: {karpenter.sh/do-not-disrupt: "true"}
