{{/* Short enough for the longest suffix, "-dashboard". */}}
{{- define "reconciler.name" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 53 | trimSuffix "-" -}}
{{- end -}}

{{- define "reconciler.account" -}}
{{- if and (not .Values.serviceAccount.create) (not .Values.serviceAccount.name) -}}
{{- fail "serviceAccount.name: is required when serviceAccount.create is false; name your account" -}}
{{- end -}}
{{- .Values.serviceAccount.name | default (include "reconciler.name" .) -}}
{{- end -}}

{{- define "reconciler.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "reconciler.labels" -}}
{{ include "reconciler.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 | trimSuffix "-" }}
{{- end -}}

{{/* Takes the root, a suffix for the name, and further labels. */}}
{{- define "reconciler.metadata" -}}
{{- $root := index . 0 -}}
name: {{ print (include "reconciler.name" $root) (index . 1) | quote }}
namespace: {{ $root.Release.Namespace | quote }}
labels: {{- merge (include "reconciler.labels" $root | fromYaml) (index . 2 | default dict) | toYaml | nindent 2 }}
{{- end -}}
