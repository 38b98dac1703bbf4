# yaml-language-server: $schema=../../policy-test.schema.json
policy: ../roles.yaml
tests:
  - name: a kubelet's node gets no role as it registers
    node: {name: gpu-1, labels: {example.com/pool: gpu}}
    as: system:node:gpu-1
    reconcile: false
    expect: {absent: {labels: ["node-role.kubernetes.io/*"]}}

  - name: the reconciler then adds it
    node: {name: gpu-1, labels: {example.com/pool: gpu}}
    as: system:node:gpu-1
    expect: {labels: {node-role.kubernetes.io/gpu: ""}}

  - name: no pool makes a node part of the control plane
    node: {name: odd-1, labels: {example.com/pool: control-plane}}
    expect: {absent: {labels: ["node-role.kubernetes.io/*"]}}
