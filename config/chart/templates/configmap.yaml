{{- /* No checksum restarts the Pod: the daemon reloads its config, and survives a bad one. */ -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "reconciler.metadata" (list . "" dict) | nindent 2 }}
data:
  reconciler.yaml: | {{- include "reconciler.config" . | nindent 4 }}
