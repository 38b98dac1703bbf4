# yaml-language-server: $schema=../../policy-test.schema.json
policy: ../dedicated-gpu.yaml
tests:
  - name: a GPU node is dedicated as it registers
    node: {name: gpu-1, labels: {example.com/pool: gpu-spot}}
    as: system:node:gpu-1
    reconcile: false
    expect: {taints: ["dedicated=gpu:NoSchedule"], labels: {example.com/tier: premium}}

  - name: other nodes stay open
    node: {name: web-1, labels: {example.com/pool: web}}
    expect: {absent: {taints: ["*"], labels: [example.com/tier]}}

  - name: nobody moves a node between pools
    old: {name: gpu-1, labels: {example.com/pool: gpu}}
    node: {name: gpu-1, labels: {example.com/pool: web}}
    as: system:node:gpu-1
    expect: {denied: pool-is-fixed}

  - name: but for the platform's admins
    old: {name: web-1, labels: {example.com/pool: web}}
    node: {name: web-1, labels: {example.com/pool: gpu}}
    groups: [platform-admins]
    expect: {taints: ["dedicated=gpu:NoSchedule"]}
