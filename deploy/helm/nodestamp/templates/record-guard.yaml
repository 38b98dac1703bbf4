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
    # As a validation, this would have the API server convert both nodes thrice more for each heartbeat.
    - name: the-record-changes
      expression: >-
        {{ include "nodestamp.recordChanges" . }}
  validations:
    - expression: "false"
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
