# Keeps new pods off a node whose kernel has been deadlocked for five minutes, as node-problem-detector
# reports it, and reopens the node when the condition clears. If the condition spreads, the rule is held
# once a tenth of the nodes are closed.
version: 2
nodes:
  - name: deadlock
    match:
      conditions: [{type: KernelDeadlock, status: "True", for: 5m}]
    taints:
      present: ["example.com/sick:NoSchedule"]
    rollout: {maxNodes: 10%}
