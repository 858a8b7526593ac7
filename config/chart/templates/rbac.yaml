{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "reconciler.account" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "reconciler.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- if .Values.rbac.create }}
{{- $roles := dict }}
{{- range $grant := include "reconciler.grants" . | fromYamlArray }}
  {{- range .namespaces }}
    {{- $_ := set $roles . (concat (get $roles . | default list) $grant.rules | uniq) }}
  {{- end }}
{{- end }}
{{- /* Releases in two namespaces may have the same name. */}}
{{- $name := printf "%s.%s" (include "reconciler.name" .) .Release.Namespace }}
{{- range $namespace, $rules := $roles }}
{{- $kind := eq $namespace "*" | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" $name "labels" (include "reconciler.labels" $ | fromYaml) }}
{{- if eq $kind "Role" }}{{ $_ := set $metadata "namespace" $namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $name }}}
subjects:
  - kind: ServiceAccount
    namespace: {{ $.Release.Namespace | quote }}
    name: {{ include "reconciler.account" $ | quote }}
{{- end }}
{{- end }}
