# yaml-language-server: $schema=../../policy-test.schema.json
policy: ../pci-boundary.yaml
tests:
  - name: a node inside the boundary is tainted
    node: {name: pay-1, labels: {node-restriction.kubernetes.io/pci: "true"}}
    expect: {taints: ["pci.example.com/only=true:NoSchedule"]}

  - name: not even a cluster admin moves a node in
    old: {name: web-1}
    node: {name: web-1, labels: {node-restriction.kubernetes.io/pci: "true"}}
    groups: ["system:masters"]
    expect: {denied: pci-boundary}

  - name: the platform team does
    old: {name: web-1}
    node: {name: web-1, labels: {node-restriction.kubernetes.io/pci: "true"}}
    groups: [platform-admins]
    expect: {taints: ["pci.example.com/only=true:NoSchedule"]}
