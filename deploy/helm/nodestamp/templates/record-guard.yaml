# The API server enforces this by itself, so it holds while nodestamp is down.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "nodestamp.clusterMetadata" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes, nodes/status]
        operations: [UPDATE]
  matchConditions:
    - name: by-a-kubelet-or-through-status
      expression: >-
        'system:nodes' in request.userInfo.?groups.orValue([]) || request.?subResource.orValue('') == 'status'
  validations:
    - expression: >-
        !({{ include "nodestamp.recordChanges" . }})
      reason: Forbidden
      message: the annotation nodestamp.io/record cannot be changed by a kubelet or through nodes/status
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "nodestamp.clusterMetadata" . | nindent 2 }}
spec:
  policyName: nodestamp
  validationActions: [Deny]
