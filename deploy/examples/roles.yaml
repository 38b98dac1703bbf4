# Gives each node the role of its pool, so that `kubectl get nodes` shows it.
# A kubelet may not set its own role; the reconciler adds it just after the node joins.
version: 2
nodes:
  - name: roles
    match: {selector: example.com/pool}
    labels:
      present: {"node-role.kubernetes.io/${example.com/pool}": ""}

  # Without this, a kubelet could choose its role by changing its pool.
  - name: pool-is-fixed
    protect:
      labels: [example.com/pool]
      allow: {groups: [platform-admins, "system:masters"]}
