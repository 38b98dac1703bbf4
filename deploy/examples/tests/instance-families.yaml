# yaml-language-server: $schema=../../policy-test.schema.json
policy: ../instance-families.yaml
tests:
  - name: a node with eight GPUs is kept from consolidation
    node:
      name: train-1
      labels: {node.kubernetes.io/instance-type: p4d.24xlarge}
      capacity: {nvidia.com/gpu: 8}
    expect:
      labels: {example.com/family: accelerated}
      annotations: {karpenter.sh/do-not-disrupt: "true"}

  - name: one with a single GPU is not
    node:
      name: infer-1
      labels: {node.kubernetes.io/instance-type: g5.xlarge}
      capacity: {nvidia.com/gpu: 1}
    expect:
      labels: {example.com/family: accelerated}
      absent: {annotations: [karpenter.sh/do-not-disrupt]}

  - name: a Mac is of no family
    node: {name: mac-1, labels: {node.kubernetes.io/instance-type: mac2.metal}}
    expect: {absent: {labels: [example.com/family]}}
