# Keeps values out of annotations everywhere, and guards production Secrets.
version: 2
secrets:
  - name: hygiene
    redactLastApplied: true
    trailingNewline: warn

  - name: production
    match: {namespaces: ["prod-*"], types: [Opaque, kubernetes.io/tls]}
    labels:
      present: {example.com/tier: production}
    invalidTls: deny
    protect:
      data: true
      delete: true
      allow:
        groups: [platform-admins]
        users: ["system:serviceaccount:cert-manager:cert-manager"]
