# The benchmark's job, inside the API server. POOLS becomes the list of pools.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: bench
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    objectSelector:
      matchLabels: {example.com/admitted-by: policy}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  matchConditions:
    - name: in-a-pool
      expression: object.metadata.labels['example.com/pool'] in POOLS
  variables:
    - name: pool
      expression: object.metadata.labels['example.com/pool']
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: 'add', path: '/metadata/labels/example.com~1tier', value: variables.pool}]
          + (object.spec.taints.exists(taint, taint.key == 'example.com/only') ? [] : [JSONPatch{
            op: 'add', path: '/spec/taints/-',
            value: Object.spec.taints{key: 'example.com/only', value: variables.pool, effect: 'NoSchedule'}}])
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: bench
spec:
  policyName: bench
