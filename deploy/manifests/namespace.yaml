apiVersion: v1
kind: Namespace
metadata:
  name: nodestamp-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
