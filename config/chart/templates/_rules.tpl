{{/*
The RBAC rules that the config needs on this cluster, as a list of {namespaces, rules}.
The namespace "*" stands for the whole cluster.
*/}}
{{- define "reconciler.grants" -}}
{{- $config := include "reconciler.config" . | fromYaml -}}
{{- range $cluster := $config.clusters }}
{{- if $cluster.in_cluster }}
{{- $own := $cluster.namespaces | default (list "*") }}

{{- if dig "target" true $cluster }}
- namespaces: {{ toJson $own }}
  rules:
    {{- if $.Values.apply }}
    - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, patch, create]}
    - {apiGroups: [""], resources: [events], verbs: [create]}
    {{- if or $.Values.rbac.recreate (eq "delete" (dig "prune" "secrets" (dig "prune" "secrets" "" $config) $cluster)) }}
    - {apiGroups: [""], resources: [secrets], verbs: [delete]}
    {{- end }}
    {{- if $config.restart_workloads }}
    - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [list, patch]}
    {{- end }}
    {{- if and $config.create_namespaces (not $cluster.namespaces) }}
    - {apiGroups: [""], resources: [namespaces], verbs: [create]}
    {{- end }}
    {{- else }}
    - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
    {{- end }}
    {{- if $cluster.namespaces }}
    - {apiGroups: [""], resources: [namespaces], verbs: [get]}
    {{- else }}
    - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
    - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
    {{- end }}
    {{- /* What uses a Secret: for `prune.in_use`, and the health of workloads in a rollout. */}}
    - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [list, watch]}
    - {apiGroups: [batch], resources: [cronjobs, jobs], verbs: [list, watch]}
    - {apiGroups: [""], resources: [pods, serviceaccounts], verbs: [list, watch]}
    - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list, watch]}
    {{- range $.Values.rbac.extraRules }}
    - {{ toJson . }}
    {{- end }}
{{- end }}

{{- range $config.discovery }}
{{- if and (eq .from $cluster.name) (eq .kind "argocd") }}
- namespaces: {{ .from_namespaces | default (list "argocd") | toJson }}
  rules:
    - {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
{{- else if eq .from $cluster.name }}
- namespaces: {{ .from_namespaces | default $own | toJson }}
  rules:
    - {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [list, watch]}
    - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
{{- end }}
{{- end }}

{{- range $config.copy_sources }}
{{- $glob := split "/" . }}
{{- if and $glob._2 (include "reconciler.matches" (list $glob._0 $cluster.name)) }}
{{- $namespaces := list $glob._1 }}
{{- if regexMatch `[*?\[]` $glob._1 }}
  {{- $namespaces = list }}
  {{- range $own }}
    {{- if or (eq . "*") (include "reconciler.matches" (list $glob._1 .)) }}{{ $namespaces = append $namespaces . }}{{ end }}
  {{- end }}
{{- end }}
- namespaces: {{ toJson $namespaces }}
  rules:
    - apiGroups: [""]
      resources: [secrets]
      {{- if not (regexMatch `[*?\[]` $glob._2) }}
      resourceNames: [{{ quote $glob._2 }}]
      {{- end }}
      verbs: [get, list, watch]
{{- end }}
{{- end }}

{{- with $config.high_availability }}
{{- if eq .cluster $cluster.name }}
- namespaces: [{{ quote .namespace }}]
  rules:
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch, create, patch, delete]}
{{- end }}
{{- end }}

{{- if kindIs "map" $config.rollout }}
{{- $state := $config.rollout.state | default $config.high_availability }}
{{- if eq $state.cluster $cluster.name }}
- namespaces: [{{ quote $state.namespace }}]
  rules:
    - apiGroups: [""]
      resources: [configmaps]
      resourceNames: [{{ include "reconciler.rolloutState" ($config.name | default "default") }}]
      verbs: [get, list, watch{{ if $.Values.apply }}, patch{{ end }}]
    {{- if $.Values.apply }}
    - {apiGroups: [""], resources: [configmaps], verbs: [create]}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- range .Values.rbac.configMaps }}
- namespaces: [{{ dir . | quote }}]
  rules:
    - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ base . | quote }}], verbs: [get, list, watch]}
{{- end }}
{{- end -}}

{{/* Takes a glob and a name. Gives nothing unless they match. */}}
{{- define "reconciler.matches" -}}
{{- $pattern := first . | replace "." `\.` | replace "*" ".*" | replace "?" "." | replace "[!" "[^" -}}
{{- if regexMatch (printf "^%s$" $pattern) (last .) }}true{{ end -}}
{{- end -}}

{{/* The ConfigMap of an owner id, as reconciler.rollout.store names it. */}}
{{- define "reconciler.rolloutState" -}}
{{- $plain := regexReplaceAll "[^a-z0-9]+" (lower .) "-" -}}
secret-reconciler-rollout-{{ $plain }}{{ if ne $plain . }}-{{ sha256sum . | trunc 8 }}{{ end }}
{{- end -}}
