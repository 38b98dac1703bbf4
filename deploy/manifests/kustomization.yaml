# The namespace also appears inside CEL expressions, so `namespace:` cannot move this install.
# For another one, or other values, render the chart instead.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - nodestamp.yaml
