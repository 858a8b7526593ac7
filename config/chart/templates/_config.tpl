{{/* reconciler.yaml: the value `config`, with what a Pod needs filled in. */}}
{{- define "reconciler.config" -}}
{{- $config := deepCopy (.Values.config | default dict) -}}
{{- $_ := set $config "server" (merge ($config.server | default dict) (dict "listen" "0.0.0.0:8080")) -}}
{{- $_ = set $config "prune" (merge ($config.prune | default dict) (dict "in_use" "hold")) -}}
{{- if $config.webhook -}}
  {{- $_ = merge $config.webhook (dict "listen" "0.0.0.0:9292") -}}
{{- end -}}

{{- /* A lone cluster that says nothing of its credentials means the current one. */ -}}
{{- $_ = set $config "clusters" ($config.clusters | default (list (dict "name" "home"))) -}}
{{- $first := first $config.clusters -}}
{{- if and (eq (len $config.clusters) 1) (not (pick $first "in_cluster" "kubeconfig" "context" "auth")) -}}
  {{- if contains `"name":"KUBECONFIG"` (toJson .Values.extraEnv) -}}
    {{- fail "config.clusters: extraEnv sets KUBECONFIG, so it is unclear which cluster gets the Secrets; list the cluster with `context`, or with `in_cluster: true`" -}}
  {{- end -}}
  {{- $_ = set $first "in_cluster" true -}}
{{- end -}}

{{- /* The daemon refuses these too, but by then Helm has stored the password or granted the role. */ -}}
{{- if regexMatch `^(https?://[^/]*|[^/]+://[^/]*:[^/]*)@` (dig "source" "url" "" $config | toString) -}}
  {{- fail "config.source.url: must not contain credentials, which a ConfigMap would show; set them under config.source.auth" -}}
{{- end -}}
{{- range $entry := concat $config.clusters ($config.discovery | default list) -}}
  {{- range concat ($entry.namespaces | default list) ($entry.from_namespaces | default list) -}}
    {{- if not (regexMatch `^[a-z0-9-]+$` .) -}}
      {{- fail (printf "config: %q is not a namespace's name; list each namespace of a cluster or a discovery, or leave the list out" .) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- $here := dict "namespace" .Release.Namespace -}}
{{- range reverse $config.clusters -}}
  {{- if .in_cluster }}{{ $_ = set $here "cluster" .name }}{{ end -}}
{{- end -}}
{{- $stores := dict -}}
{{- if kindIs "map" $config.high_availability -}}
  {{- $_ = set $stores "high_availability" $config.high_availability -}}
{{- end -}}
{{- if kindIs "map" $config.rollout -}}
  {{- if or (kindIs "map" $config.rollout.state) (not $stores) -}}
    {{- $_ = set $config.rollout "state" ($config.rollout.state | default dict) -}}
    {{- $_ = set $stores "rollout.state" $config.rollout.state -}}
  {{- end -}}
{{- end -}}
{{- range $field, $store := $stores -}}
  {{- if not (merge $store $here).cluster -}}
    {{- fail (printf "config.%s.cluster: is required, as no cluster has `in_cluster: true`; name one of config.clusters" $field) -}}
  {{- end -}}
{{- end -}}

{{- if and (gt (int .Values.replicas) 1) (not $config.high_availability) -}}
  {{- fail "replicas: several daemons without Leases would overwrite each other's writes; add `high_availability: {}` to `config`, or set replicas to 1" -}}
{{- end -}}
{{- range $field := list "server" "webhook" -}}
  {{- with get $config $field -}}
    {{- if not (regexMatch `^(0\.0\.0\.0|\[::\]|):[1-9][0-9]*$` .listen) -}}
      {{- fail (printf "config.%s.listen: probes and Services cannot reach this address; remove it, or write 0.0.0.0:PORT" $field) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- toYaml $config -}}
{{- end -}}

{{/* The port of `server` or `webhook`. */}}
{{- define "reconciler.port" -}}
{{- splitList ":" .listen | last -}}
{{- end -}}
