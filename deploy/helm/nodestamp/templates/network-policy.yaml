{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "nodestamp.metadata" (list . "nodestamp") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "nodestamp.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: {{ .Values.webhook.port }}}]
      {{- with .Values.networkPolicy.admissionFrom }}
      from: {{ toJson . }}
      {{- end }}
    - ports: [{port: {{ .Values.adminPort }}}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
  egress:
    - ports:
        {{- range .Values.networkPolicy.apiServerPorts }}
        - port: {{ . }}
        {{- end }}
{{- end }}
