# yaml-language-server: $schema=../../policy-test.schema.json
policy: ../startup-gate.yaml
tests:
  - name: a new node waits for the agent
    node: {name: web-1, labels: {kubernetes.io/os: linux}}
    as: system:node:web-1
    expect: {taints: ["readiness.k8s.io/agent:NoSchedule"]}

  - name: the gate lifts once the agent is ready
    node: {name: web-1, labels: {kubernetes.io/os: linux}}
    ready: [security/agent]
    expect: {absent: {taints: ["*"]}}

  - name: a node that has been running is not gated
    old: {name: web-1, labels: {kubernetes.io/os: linux}}
    node: {name: web-1, labels: {kubernetes.io/os: linux, team: data}}
    expect: {absent: {taints: ["*"]}}
