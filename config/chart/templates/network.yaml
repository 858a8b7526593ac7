{{- $config := include "reconciler.config" . | fromYaml -}}
apiVersion: v1
kind: Service
metadata: {{- include "reconciler.metadata" (list . "-status" (dict "app.kubernetes.io/component" "status")) | nindent 2 }}
spec:
  {{- /* /status and /metrics tell why a daemon is not ready. */}}
  publishNotReadyAddresses: true
  selector: {{- include "reconciler.selector" . | nindent 4 }}
  ports:
    - {name: status, port: 8080, targetPort: status}

{{- if $config.webhook }}
---
apiVersion: v1
kind: Service
metadata: {{- include "reconciler.metadata" (list . "-webhook" (dict "app.kubernetes.io/component" "webhook")) | nindent 2 }}
spec:
  selector: {{- include "reconciler.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 9292, targetPort: webhook}
{{- end }}

{{- with .Values.ingress }}
{{- if .enabled }}
{{- if not $config.webhook }}
{{- fail "ingress.enabled: the daemon has no webhook to expose; set config.webhook.secret_file" }}
{{- else if not .host }}
{{- fail "ingress.host: is required; set the host name that your git host calls" }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{- include "reconciler.metadata" (list $ "-webhook" dict) | nindent 2 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .tlsSecretName }}
  tls:
    - {hosts: [{{ quote .host }}], secretName: {{ quote .tlsSecretName }}}
  {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          - path: /webhook
            pathType: Exact
            backend:
              service:
                name: {{ include "reconciler.name" $ }}-webhook
                port: {name: webhook}
{{- end }}
{{- end }}

{{- with .Values.networkPolicy }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "reconciler.metadata" (list $ "" dict) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "reconciler.selector" $ | nindent 6 }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  {{- /* A rule with an empty `from` would allow everyone. */}}
  ingress:
    {{- if .statusFrom }}
    - {ports: [{port: status}], from: {{ toJson .statusFrom }}}
    {{- end }}
    {{- if and $config.webhook .webhookFrom }}
    - {ports: [{port: webhook}], from: {{ toJson .webhookFrom }}}
    {{- end }}
  {{- with .egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
