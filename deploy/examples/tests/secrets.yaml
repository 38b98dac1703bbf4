# yaml-language-server: $schema=../../policy-test.schema.json
policy: ../secrets.yaml
tests:
  - name: a trailing newline gets a warning
    secret: {name: db, data: {password: "made-up\n"}}
    expect: {warnings: [newline]}

  - name: production Secrets are labelled
    secret: {name: db, namespace: prod-shop, data: {password: made-up}}
    expect: {labels: {example.com/tier: production}, warnings: []}

  - name: a broken certificate stays out of production
    secret: {name: web, namespace: prod-shop, type: kubernetes.io/tls, data: {tls.crt: x, tls.key: x}}
    expect: {denied: production}

  - name: nobody else deletes a production Secret
    oldSecret: {name: db, namespace: prod-shop}
    expect: {denied: production}

  - name: the platform's admins do
    oldSecret: {name: db, namespace: prod-shop}
    groups: [platform-admins]
    expect: {denied: false}
