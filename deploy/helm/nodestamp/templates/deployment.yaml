{{- $host := ternary (printf "[%s]" .Values.listenAddress) .Values.listenAddress (contains ":" .Values.listenAddress) -}}
{{- if eq (int .Values.webhook.port) (int .Values.adminPort) }}
{{- fail "webhook.port and adminPort must differ" }}
{{- else if eq (int .Values.webhook.servicePort) (int .Values.adminPort) }}
{{- fail "webhook.servicePort and adminPort must differ" }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "nodestamp.metadata" (list . "nodestamp") | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "nodestamp.selector" . | nindent 6 }}
  strategy:
    {{- if .Values.hostNetwork }}
    # A surge pod could find its ports taken on every node.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  template:
    metadata:
      labels:
        {{- merge (include "nodestamp.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: nodestamp
      enableServiceLinks: false
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with include "nodestamp.tolerations" . | fromYamlArray }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      # Preferences, so that both replicas also run in a cluster of one node. Zones are no second
      # constraint: the scheduler would then ignore both on nodes that have no zone.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "nodestamp.selector" . | nindent 14 }}
      affinity:
        {{- $affinity := .Values.affinity | default dict }}
        {{- with $affinity }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- if not (hasKey $affinity "podAntiAffinity") }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels:
                    {{- include "nodestamp.selector" . | nindent 20 }}
        {{- end }}
      securityContext:
        runAsNonRoot: true
        {{- with .Values.runAsUser }}
        runAsUser: {{ int . }}
        runAsGroup: {{ int . }}
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: nodestamp
          image: {{ include "nodestamp.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - "--listen={{ $host }}:{{ .Values.webhook.port }}"
            - "--admin-listen={{ $host }}:{{ .Values.adminPort }}"
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
            {{- if .Values.certManager.enabled }}
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- else if .Values.webhook.url }}
            - "--tls-host={{ include "nodestamp.urlHost" . }}"
            {{- end }}
            {{- if .Values.webhook.clientCA }}
            - --client-ca=/client-ca/ca.crt
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODESTAMP_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: admission, containerPort: {{ .Values.webhook.port }}}
            - {name: admin, containerPort: {{ .Values.adminPort }}}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      {{- if or .Values.certManager.enabled .Values.webhook.clientCA }}
          volumeMounts:
            {{- if .Values.certManager.enabled }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            {{- if .Values.webhook.clientCA }}
            - {name: client-ca, mountPath: /client-ca, readOnly: true}
            {{- end }}
      volumes:
        {{- if .Values.certManager.enabled }}
        - name: tls
          secret: {secretName: nodestamp-serving}
        {{- end }}
        {{- if .Values.webhook.clientCA }}
        - name: client-ca
          configMap: {name: nodestamp-client-ca}
        {{- end }}
      {{- end }}
