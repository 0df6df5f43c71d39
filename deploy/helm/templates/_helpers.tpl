{{- define "autopilot.name" -}}
{{ contains "autopilot" .Release.Name | ternary .Release.Name (printf "%s-autopilot" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{- define "autopilot.labels" -}}
app.kubernetes.io/name: flink-autopilot
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "autopilot.settings" -}}
{{- $settings := deepCopy .Values.settings }}
{{- if or (hasKey $settings "kubernetes") (not $settings.flink) }}
  {{- $kubernetes := $settings.kubernetes | default dict }}
  {{- $namespaces := $kubernetes.namespaces | default (list .Release.Namespace) }}
  {{- if kindIs "string" $namespaces }}
    {{- $namespaces = regexSplit "[, ]+" $namespaces -1 | compact }}
  {{- end }}
  {{- $_ := set $settings "kubernetes" (set $kubernetes "namespaces" (uniq $namespaces)) }}
{{- end }}
{{- toYaml $settings }}
{{- end }}

{{/* Fails if the value contains a secret at any depth. `{file: PATH}` is allowed. */}}
{{- define "autopilot.rejectSecrets" -}}
{{- if or (kindIs "map" .) (kindIs "slice" .) }}
  {{- range $key, $value := . }}
    {{- $normalizedKey := toString $key | lower | replace "_" "" | replace "-" "" }}
    {{- $isSecretKey := has $normalizedKey (list "password" "token" "readtoken" "clientsecret") }}
    {{- $hasUrlCredentials := and (eq $normalizedKey "url") (contains "@" (toString $value)) }}
    {{- if and (or $isSecretKey $hasUrlCredentials) $value (not (kindIs "map" $value)) }}
      {{- fail (printf "settings: `%s` contains a secret, which the ConfigMap would expose; move it to `secrets`" $key) }}
    {{- end }}
    {{- if and (eq $normalizedKey "headers") (kindIs "map" $value) }}
      {{- range $header, $headerValue := $value }}
        {{- if and (regexMatch "(?i)authorization|cookie|key|secret|token" $header) (not (kindIs "map" $headerValue)) }}
          {{- fail (printf "settings: the header `%s` contains a secret, which the ConfigMap would expose; use `{file: PATH}` and `secretFiles`" $header) }}
        {{- end }}
      {{- end }}
    {{- end }}
    {{- include "autopilot.rejectSecrets" $value }}
  {{- end }}
{{- end }}
{{- end }}
