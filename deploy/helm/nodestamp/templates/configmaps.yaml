{{- /* `data` is not last, because Helm trims the end of a document and would take a final newline with it. */}}
{{- with include "nodestamp.policyData" . | fromJson }}
---
apiVersion: v1
kind: ConfigMap
data:
  {{- toYaml . | nindent 2 }}
metadata:
  {{- include "nodestamp.metadata" (list $ "nodestamp-policy") | nindent 2 }}
{{- end }}
{{- with .Values.webhook.clientCA }}
---
apiVersion: v1
kind: ConfigMap
data:
  {{- dict "ca.crt" . | toYaml | nindent 2 }}
metadata:
  {{- include "nodestamp.metadata" (list $ "nodestamp-client-ca") | nindent 2 }}
{{- end }}
