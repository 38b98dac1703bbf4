# No new pod goes to one rack while it is worked on, and the taint goes by itself afterwards.
# `nodestamp policy plan` says today whether the start would be held, and prints the ids to approve.
version: 2
nodes:
  - name: rack-work
    active: {from: 2040-01-05T02:00:00Z, until: 2040-01-05T06:00:00Z}
    match:
      selector: node-restriction.kubernetes.io/rack=r12
    taints:
      present: ["example.com/maintenance:NoSchedule"]
