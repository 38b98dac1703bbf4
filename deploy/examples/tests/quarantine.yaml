# yaml-language-server: $schema=../../policy-test.schema.json
policy: ../quarantine.yaml
tests:
  - name: a short deadlock closes nothing
    node: {name: web-1, conditions: [{type: KernelDeadlock, status: "True", for: 4m}]}
    expect: {absent: {taints: ["*"]}}

  - name: after five minutes the node is closed
    node: {name: web-1, conditions: [{type: KernelDeadlock, status: "True", for: 5m}]}
    expect: {taints: ["example.com/sick:NoSchedule"]}
