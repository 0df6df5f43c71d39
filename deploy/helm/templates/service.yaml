apiVersion: v1
kind: Service
metadata:
  name: {{ include "autopilot.name" . }}
  labels: {{- include "autopilot.labels" . | nindent 4 }}
spec:
  selector: {{- include "autopilot.labels" . | nindent 4 }}
  ports: [{name: http, port: 8080, targetPort: http}]
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "autopilot.name" . }}
  labels: {{- merge (include "autopilot.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "autopilot.labels" . | nindent 6 }}
  # The alerts select the scrape job `flink-autopilot`.
  jobLabel: app.kubernetes.io/name
  endpoints:
    # A Flink job's series keep their own `job` label.
    - {port: http, path: /metrics, honorLabels: true}
{{- end }}
