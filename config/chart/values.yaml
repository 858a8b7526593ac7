# reconciler.yaml, as in docs/reference/configuration.md. Set at least `source.url`.
# Where they are left out, the chart fills in:
#   clusters                     [{name: home, in_cluster: true}]
#   server.listen                0.0.0.0:8080
#   prune.in_use                 hold
#   high_availability's fields   this cluster, and the release's namespace
#   rollout.state                the same
# Without `keys.age_files`, the age key is the file age.key.
config: {}

# Secrets that you create, with keys, tokens and kubeconfigs. They are mounted in the config's
# folder, so the config names each file by its key.
existingSecrets: [secret-reconciler-keys]

# false: report drift, with no permission to write Secrets.
apply: true

# More than 1 needs `config.high_availability`, and adds a PodDisruptionBudget.
replicas: 1
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

image:
  repository: secret-reconciler
  tag: ""  # Default: the chart's appVersion.
  digest: ""  # Used only while `tag` is empty. To pin a tag, write TAG@sha256:DIGEST in `tag`.
  pullPolicy: IfNotPresent
imagePullSecrets: []

fullnameOverride: ""

serviceAccount:
  create: true
  name: ""  # Default: the name of the Deployment.
  annotations: {}  # For IRSA and workload identity.

# The roles follow `config`. These values are for what the config does not show.
rbac:
  create: true
  recreate: false  # Allow deleting Secrets, for the `recreate` annotation.
  configMaps: []  # NAMESPACE/NAME of each ConfigMap with Flux variables that is not in the repo.
  extraRules: []  # Granted wherever Secrets are written, as for the kinds in ownerReferences.

# The next three need the Prometheus Operator, or Grafana's dashboard sidecar.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
grafanaDashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
  annotations: {}

networkPolicy:
  enabled: false
  # Who may reach each port: by default any Pod of the cluster. An empty list allows nobody.
  statusFrom: [{namespaceSelector: {}}]
  webhookFrom: [{namespaceSelector: {}}]  # A load balancer outside the cluster needs an ipBlock.
  # If set, only these rules and DNS are allowed. List git, each API server and each key service.
  egress: []

# Exposes /webhook and nothing else. It needs `config.webhook`.
ingress:
  enabled: false
  host: ""
  className: ""
  tlsSecretName: ""
  annotations: {}

resources:
  requests: {cpu: 50m, memory: 192Mi}
  limits: {cpu: "2", memory: 768Mi}  # What is in /tmp counts too.
tmpSizeLimit: 256Mi  # The git cache, in memory.
terminationGracePeriodSeconds: 180  # For a recreate that has begun. Otherwise it stops in 5 s.

# These meet the `restricted` Pod Security Standard.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []  # Default, with several replicas: over nodes and zones.
initContainers: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
