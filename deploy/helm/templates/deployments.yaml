{{- $name := include "autopilot.name" . }}
{{- $settings := include "autopilot.settings" . }}
{{- range $role, $replicas := .Values.replicas }}
{{- if int $replicas }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-{{ $role }}
  labels: {{- include "autopilot.labels" $ | nindent 4 }}
spec:
  replicas: {{ int $replicas }}
  selector:
    matchLabels: {{- include "autopilot.labels" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $role }}
  template:
    metadata:
      labels: {{- include "autopilot.labels" $ | nindent 8 }}
        app.kubernetes.io/component: {{ $role }}
      annotations: {{- merge (dict "checksum/settings" (sha256sum $settings)) $.Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}-{{ eq $role "actuator" | ternary "actuator" "reader" }}
      automountServiceAccountToken: {{ hasKey (fromYaml $settings) "kubernetes" }}
      # A Service named autopilot would set AUTOPILOT_* variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
      nodeSelector: {{ toJson $.Values.nodeSelector }}
      tolerations: {{ toJson $.Values.tolerations }}
      containers:
        - name: autopilot
          image: {{ printf "%s:%v" $.Values.image.repository ($.Values.image.tag | default $.Chart.AppVersion) | quote }}
          args: [run, --config, /etc/autopilot/settings.yaml, --listen, "0.0.0.0:8080", --role, {{ $role }}]
          env:
            {{- range $key, $source := $.Values.secrets }}
            - name: AUTOPILOT_{{ $key | replace "." "__" | upper }}
              valueFrom:
                secretKeyRef: {name: {{ quote $source.name }}, key: {{ quote $source.key }}}
            {{- end }}
          ports: [{name: http, containerPort: 8080}]
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5}
          resources: {{ toJson $.Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/autopilot, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- range $index, $secret := $.Values.secretFiles }}
            - {name: secret-{{ $index }}, mountPath: /etc/autopilot-secrets/{{ $secret }}, readOnly: true}
            {{- end }}
      volumes:
        - {name: settings, configMap: {name: {{ $name }}}}
        - {name: tmp, emptyDir: {}}
        {{- range $index, $secret := $.Values.secretFiles }}
        - {name: secret-{{ $index }}, secret: {secretName: {{ quote $secret }}}}
        {{- end }}
{{- end }}
{{- end }}
