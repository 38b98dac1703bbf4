apiVersion: v1
kind: Service
metadata:
  {{- include "nodestamp.metadata" (list . "nodestamp") | nindent 2 }}
spec:
  selector:
    {{- include "nodestamp.selector" . | nindent 4 }}
  ports:
    - {name: admission, port: {{ .Values.webhook.servicePort }}, targetPort: admission}
    - {name: admin, port: {{ .Values.adminPort }}, targetPort: admin}
