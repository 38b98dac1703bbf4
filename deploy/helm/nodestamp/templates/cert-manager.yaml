{{- if .Values.certManager.enabled }}
{{- if not .Values.certManager.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "nodestamp.metadata" (list . "nodestamp-self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "nodestamp.metadata" (list . "nodestamp-ca") | nindent 2 }}
spec:
  isCA: true
  commonName: nodestamp-ca
  secretName: nodestamp-ca
  duration: 87600h
  # With the same key, the renewed CA still vouches for the certificate being served.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {name: nodestamp-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "nodestamp.metadata" (list . "nodestamp-ca") | nindent 2 }}
spec:
  ca: {secretName: nodestamp-ca}
{{- end }}
{{- $host := include "nodestamp.urlHost" . }}
{{- $isAddress := regexMatch "^[0-9.]+$|:" $host }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "nodestamp.metadata" (list . "nodestamp") | nindent 2 }}
spec:
  secretName: nodestamp-serving
  dnsNames:
    - nodestamp.{{ .Release.Namespace }}.svc
    {{- if and $host (not $isAddress) }}
    - {{ quote $host }}
    {{- end }}
  {{- if $isAddress }}
  ipAddresses: [{{ quote $host }}]
  {{- end }}
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {{ .Values.certManager.issuerRef | default (dict "name" "nodestamp-ca") | toJson }}
{{- end }}
