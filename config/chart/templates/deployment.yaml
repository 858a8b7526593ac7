{{- $config := include "reconciler.config" . | fromYaml -}}
{{- $selector := include "reconciler.selector" . | fromYaml -}}
{{- /* The daemon reloads all but these settings, so a change of them must make new Pods. */ -}}
{{- $leases := and $config.high_availability (pick $config "name" "high_availability") | toJson | sha256sum -}}
{{- $live := lookup "apps/v1" "Deployment" .Release.Namespace (include "reconciler.name" .) -}}
{{- $liveLeases := dig "spec" "template" "metadata" "annotations" "checksum/leases" $leases $live -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "reconciler.metadata" (list . "" dict) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- /* Old and new Pods may run at once only if they use the same Leases. */}}
    {{- if and $config.high_availability (eq $leases $liveLeases) }}
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- else }}
    type: Recreate
    {{- end }}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- merge dict $selector .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{- merge (dict "checksum/leases" $leases) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "reconciler.account" . | quote }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "initContainers" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- if and $config.high_availability (not .Values.topologySpreadConstraints) }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- toYaml $selector | nindent 14 }}
        {{- end }}
      {{- end }}
      containers:
        - name: reconciler
          {{- with .Values.image }}
          image: "{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ if and .digest (not .tag) }}@{{ .digest }}{{ end }}"
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          args:
            {{- /* Without a URL the source is the folder of keys, which defines no Secret. */}}
            {{- if and .Values.apply (dig "source" "url" "" $config) }}
            - --apply
            {{- end }}
            - --log-format=json
          {{- $env := .Values.extraEnv | default list }}
          {{- if not (or (hasKey ($config.keys | default dict) "age_files") (contains `"SOPS_AGE_KEY_FILE"` (toJson $env))) }}
          {{- $env = append $env (dict "name" "SOPS_AGE_KEY_FILE" "value" "/etc/secret-reconciler/age.key") }}
          {{- end }}
          {{- with $env }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: status, containerPort: {{ include "reconciler.port" $config.server }}}
            {{- with $config.webhook }}
            - {name: webhook, containerPort: {{ include "reconciler.port" . }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: status}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: status}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: status}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: setup, mountPath: /etc/secret-reconciler, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: setup
          projected:
            sources:
              {{- range .Values.existingSecrets }}
              - secret: {name: {{ quote . }}}
              {{- end }}
              {{- /* Last, so that no key can take its place. */}}
              - configMap: {name: {{ include "reconciler.name" . | quote }}}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: {{ .Values.tmpSizeLimit }}}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
{{- if and (gt (int .Values.replicas) 1) .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "reconciler.metadata" (list . "" dict) | nindent 2 }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  {{- /* A git outage must not block a node's drain. */}}
  {{- if semverCompare ">=1.27.0-0" .Capabilities.KubeVersion.Version }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  {{- end }}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
{{- end }}
