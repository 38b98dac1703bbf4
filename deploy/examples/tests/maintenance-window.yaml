# yaml-language-server: $schema=../../policy-test.schema.json
policy: ../maintenance-window.yaml
tests:
  - name: the rack is open before the work
    now: 2040-01-05T01:59:00Z
    node: &in-the-rack {name: web-1, labels: {node-restriction.kubernetes.io/rack: r12}}
    expect: {absent: {taints: ["*"]}}

  - name: it is closed during the work
    now: 2040-01-05T02:00:00Z
    node: *in-the-rack
    expect: {taints: ["example.com/maintenance:NoSchedule"]}

  - name: and open afterwards
    now: 2040-01-05T06:00:00Z
    node: *in-the-rack
    expect: {absent: {taints: ["*"]}}
