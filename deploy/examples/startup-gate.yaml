# Keeps pods off a new node until the security agent runs there.
# The DaemonSet must tolerate the taint.
version: 2
nodes:
  - name: wait-for-agent
    match: {selector: kubernetes.io/os=linux}
    gate:
      taint: readiness.k8s.io/agent:NoSchedule
      until: [{daemonSet: security/agent}]
