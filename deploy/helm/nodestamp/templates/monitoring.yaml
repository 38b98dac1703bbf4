{{- define "nodestamp.monitoringMetadata" -}}
{{ include "nodestamp.metadata" (list . "nodestamp-monitoring") }}
{{- with .Values.monitoring.labels }}
{{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "nodestamp.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "nodestamp.selector" . | nindent 6 }}
  endpoints:
    - port: admin
{{- end }}
{{- if .Values.monitoring.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "nodestamp.monitoringMetadata" . | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "nodestamp.monitoringMetadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  nodestamp.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
