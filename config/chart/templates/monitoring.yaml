{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "reconciler.metadata" (list . "" .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  {{- /* The alerts expect the job's name to start with secret-reconciler. */}}
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "reconciler.selector" . | nindent 6 }}
      app.kubernetes.io/component: status
  endpoints:
    - {port: status, path: /metrics, interval: {{ .Values.serviceMonitor.interval }}}
{{- end }}

{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "reconciler.metadata" (list . "" .Values.prometheusRule.labels) | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}

{{- if .Values.grafanaDashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "reconciler.metadata" (list . "-dashboard" .Values.grafanaDashboard.labels) | nindent 2 }}
  {{- with .Values.grafanaDashboard.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  secret-reconciler.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
