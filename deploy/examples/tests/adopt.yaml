# yaml-language-server: $schema=../../policy-test.schema.json
policy: ../adopt.yaml
tests:
  - name: the old spelling is replaced
    old: {name: db-1, taints: ["db-only:NoSchedule"]}
    node: {name: db-1, taints: ["db-only:NoSchedule"]}
    expect: {taints: ["dedicated=db:NoSchedule"], absent: {taints: [db-only]}}

  - name: a taint that was there already is recorded
    old: {name: db-1, taints: ["dedicated=db:NoSchedule"]}
    node: {name: db-1, taints: ["dedicated=db:NoSchedule"]}
    expect:
      annotations:
        nodestamp.io/record: '{"version":1,"taints":{"dedicated:NoSchedule":{"value":"db","rule":"databases"}}}'

  - name: other nodes are left alone
    node: {name: web-1, taints: ["db-only:NoSchedule"]}
    expect: {taints: ["db-only:NoSchedule"], absent: {taints: [dedicated]}}
