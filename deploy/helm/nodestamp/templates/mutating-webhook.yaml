apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "nodestamp.webhookMetadata" . | nindent 2 }}
webhooks:
  - name: nodes.nodestamp.io
    {{- include "nodestamp.call" (list . "/mutate" "Ignore") | nindent 4 }}
    reinvocationPolicy: Never
    {{- include "nodestamp.rules" (list "Cluster" "nodes, nodes/status" "CREATE, UPDATE") | nindent 4 }}
    matchConditions:
      {{- include "nodestamp.notOurs" . | nindent 6 }}
      - name: not-a-heartbeat
        expression: >-
          request.?subResource.orValue('') != 'status'
          || {{ include "nodestamp.labelsChange" . }}
  {{- if .Values.secrets.enabled }}
  - name: secrets.nodestamp.io
    {{- include "nodestamp.call" (list . "/mutate" "Ignore") | nindent 4 }}
    reinvocationPolicy: Never
    {{- include "nodestamp.rules" (list "Namespaced" "secrets" "CREATE, UPDATE") | nindent 4 }}
    {{- include "nodestamp.secretFilter" . | nindent 4 }}
  {{- end }}
