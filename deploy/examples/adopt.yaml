# Takes over a taint that was put on by hand, and removes an older spelling of it.
# With `adopt`, deleting this rule later removes the taint, as if nodestamp had added it.
version: 2
nodes:
  - name: databases
    match: {names: ["db-*"]}
    taints:
      present: ["dedicated=db:NoSchedule"]
      absent: [db-only]
    adopt: true
