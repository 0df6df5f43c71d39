{{- $settings := .Values.settings }}
{{- $secrets := .Values.secrets }}
{{- if not (or $settings.kafka (hasKey $secrets "kafka.bootstrap_servers")) }}
  {{- fail "set settings.kafka.bootstrap_servers: the embedded broker cannot be shared between pods" }}
{{- end }}
{{- if not (or $settings.redis (hasKey $secrets "redis.url")) }}
  {{- fail "set settings.redis.url, or redis.url under `secrets`: a private Redis would lose all state with its pod" }}
{{- end }}
{{- if not (or (hasKey $secrets "api.token") (hasKey $secrets "api.read_token")) }}
  {{- fail "set api.token under `secrets`, as in `api.token: {name: autopilot, key: token}`: the console requires it" }}
{{- end }}
{{- if and $settings.ingest (not (int .Values.replicas.ingest)) }}
  {{- fail "set replicas.ingest to 1 or more: no other role consumes the topics of settings.ingest" }}
{{- end }}
{{- range $key, $source := $secrets }}
  {{- if not (and (kindIs "map" $source) $source.name $source.key) }}
    {{- fail (printf "secrets: %s must name a Secret and its key, as in {name: autopilot, key: token}" $key) }}
  {{- end }}
{{- end }}
{{- include "autopilot.rejectSecrets" $settings -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "autopilot.name" . }}
  labels: {{- include "autopilot.labels" . | nindent 4 }}
data:
  settings.yaml: |
    {{- include "autopilot.settings" . | nindent 4 }}
