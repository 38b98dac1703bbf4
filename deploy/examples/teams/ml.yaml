# The ML team's rules. They run only on the GPU pool, so this one needs no `match`.
nodes:
  - name: ml-training
    taints:
      present: ["ml.example.com/training:NoSchedule"]
