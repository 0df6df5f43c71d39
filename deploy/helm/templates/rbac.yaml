{{- $name := include "autopilot.name" . }}
{{- range list "reader" "actuator" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}-{{ . }}
  labels: {{- include "autopilot.labels" $ | nindent 4 }}
{{- end }}
{{- $namespaces := dig "kubernetes" "namespaces" list (include "autopilot.settings" . | fromYaml) }}
{{- if and $namespaces .Values.rbac.patch .Values.rbac.listNodes }}
{{- $role := printf "%s:%s-actuator" .Release.Namespace $name }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role | quote }}
  labels: {{- include "autopilot.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role | quote }}
  labels: {{- include "autopilot.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-actuator, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
{{- range $namespace := $namespaces }}
{{- range $account := list "reader" "actuator" }}
{{- /* Releases with the same name in two namespaces may watch the same namespace. */}}
{{- $role := printf "%s:%s-%s" $.Release.Namespace $name $account }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $role | quote }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "autopilot.labels" $ | nindent 4 }}
rules:
  - apiGroups: [flink.apache.org]
    resources: [flinkdeployments, flinksessionjobs, flinkbluegreendeployments]
    verbs: [list]
  {{- if $.Values.rbac.listConfigMaps }}
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list]
  {{- end }}
  {{- if and (eq $account "reader") $.Values.rbac.listPods }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  {{- end }}
  {{- if and (eq $account "actuator") $.Values.rbac.patch }}
  - apiGroups: [flink.apache.org]
    resources: [flinkdeployments, flinksessionjobs, flinkbluegreendeployments]
    resourceNames: {{ toJson $.Values.rbac.resourceNames }}
    verbs: [patch]
  - apiGroups: [""]
    resources: [resourcequotas, limitranges]
    verbs: [list]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $role | quote }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "autopilot.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $role | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}-{{ $account }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
