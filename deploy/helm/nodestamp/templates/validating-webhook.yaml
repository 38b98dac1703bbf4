{{- $failClosed := .Values.protection.failClosed -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "nodestamp.webhookMetadata" . | nindent 2 }}
webhooks:
  - name: policy.nodestamp.io
    {{- include "nodestamp.call" (list . "/validate" "Ignore") | nindent 4 }}
    {{- include "nodestamp.rules" (list "Namespaced" "configmaps" "CREATE, UPDATE") | nindent 4 }}
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}
    matchConditions:
      - name: is-the-policy
        expression: >-
          object.metadata.?name.orValue('') == 'nodestamp-policy'
  {{- /* Failing closed splits each webhook in two. Every request matches one half, and is still judged. */}}
  {{- range $failurePolicy := ternary (list "Ignore" "Fail") (list "Ignore") $failClosed }}
  {{- $closed := eq $failurePolicy "Fail" }}
  - name: nodes{{ if $closed }}-closed{{ end }}.nodestamp.io
    {{- include "nodestamp.call" (list $ "/validate" $failurePolicy) | nindent 4 }}
    {{- include "nodestamp.rules" (list "Cluster" "nodes, nodes/status" "UPDATE") | nindent 4 }}
    matchConditions:
      {{- include "nodestamp.notOurs" $ | nindent 6 }}
      - name: labels-taints-or-record-change
        expression: >-
          {{ include "nodestamp.labelsChange" $ }}
          || {{ include "nodestamp.recordChanges" $ }}
          || {{ include "nodestamp.taintsChange" $ }}
      {{- if $failClosed }}
      - name: {{ if $closed }}not-{{ end }}the-control-plane
        expression: >-
          {{ if $closed }}!{{ end }}{{ include "nodestamp.byControlPlane" $ }}
      {{- end }}
  {{- if $.Values.secrets.enabled }}
  - name: secrets{{ if $closed }}-closed{{ end }}.nodestamp.io
    {{- include "nodestamp.call" (list $ "/validate" $failurePolicy) | nindent 4 }}
    {{- include "nodestamp.rules" (list "Namespaced" "secrets" "CREATE, UPDATE, DELETE") | nindent 4 }}
    {{- include "nodestamp.secretFilter" $ | nindent 4 }}
      {{- if $failClosed }}
      - name: {{ if $closed }}not-{{ end }}a-creation-or-the-control-plane
        expression: >-
          {{ if $closed }}!{{ end }}(request.operation == 'CREATE' || {{ include "nodestamp.byControlPlane" $ }})
      {{- end }}
  {{- end }}
  {{- end }}
