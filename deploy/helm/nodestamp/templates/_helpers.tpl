{{/* Names are fixed: a cluster has one nodestamp, and the CLI finds it by them. */}}

{{- define "nodestamp.selector" -}}
app.kubernetes.io/name: nodestamp
{{- end }}

{{- define "nodestamp.labels" -}}
{{ include "nodestamp.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "nodestamp.clusterMetadata" -}}
name: nodestamp
labels:
  {{- include "nodestamp.labels" . | nindent 2 }}
{{- end }}

{{/* Takes (list $ NAME). Ends inside `labels`, so that a caller can add more. */}}
{{- define "nodestamp.metadata" -}}
name: {{ index . 1 }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "nodestamp.labels" (first .) | nindent 2 }}
{{- end }}

{{/* The host of webhook.url, without port or brackets. */}}
{{- define "nodestamp.urlHost" -}}
{{ regexReplaceAll ":[0-9]+$" (urlParse .Values.webhook.url).host "" | trimAll "[]" }}
{{- end }}

{{- define "nodestamp.image" -}}
{{ .Values.image.repository }}
{{- if .Values.image.digest }}@{{ .Values.image.digest }}{{ else }}:{{ .Values.image.tag | default .Chart.AppVersion }}{{ end }}
{{- end }}

{{/* Takes (list $ KIND NAME) of the role. */}}
{{- define "nodestamp.binding" -}}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ index . 1 }}
  name: {{ index . 2 }}
subjects:
  - kind: ServiceAccount
    name: nodestamp
    namespace: {{ (first .).Release.Namespace | quote }}
{{- end }}
