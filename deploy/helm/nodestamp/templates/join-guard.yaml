{{- if (.Values.joinGuard).enabled }}
{{- $apiVersion := "" }}
{{- range list "admissionregistration.k8s.io/v1beta1" "admissionregistration.k8s.io/v1" }}
{{- if $.Capabilities.APIVersions.Has (print . "/MutatingAdmissionPolicy") }}
{{- $apiVersion = . }}
{{- end }}
{{- end }}
{{- $key := include "nodestamp.joinGuard" . }}
{{- if not $apiVersion }}
{{- fail (printf "joinGuard.enabled needs MutatingAdmissionPolicy, which this cluster does not serve. Leave it off, and start kubelets with --register-with-taints=%s:NoSchedule instead. With `helm template`, add --api-versions admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" $key) }}
{{- end }}
# The API server adds the taint by itself, before it calls the webhook, which takes it off again.
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicy
metadata:
  {{- include "nodestamp.clusterMetadata" . | nindent 2 }}
spec:
  # Nothing of nodestamp's may keep a node from joining.
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes]
        operations: [CREATE]
  matchConditions:
    # A second one would make the node invalid.
    - name: not-guarded-yet
      expression: >-
        !object.?spec.?taints.orValue([]).exists(taint, taint.key == '{{ $key }}' && taint.effect == 'NoSchedule')
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          (has(object.spec.taints) ? [] : [JSONPatch{op: 'add', path: '/spec/taints', value: []}])
          + [JSONPatch{op: 'add', path: '/spec/taints/-', value: {'key': '{{ $key }}', 'effect': 'NoSchedule'}}]
---
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicyBinding
metadata:
  {{- include "nodestamp.clusterMetadata" . | nindent 2 }}
spec:
  policyName: nodestamp
{{- end }}
