# Makes a label and a taint a boundary that only the platform team can move.
# No kubelet can claim a label under node-restriction.kubernetes.io/, not even as it registers.
version: 2
nodes:
  - name: pci-nodes
    match: {selector: node-restriction.kubernetes.io/pci=true}
    taints:
      present: ["pci.example.com/only=true:NoSchedule"]

  - name: pci-boundary
    protect:
      labels: [node-restriction.kubernetes.io/pci]
      taints: ["pci.example.com/*"]
      allow: {groups: [platform-admins]}
