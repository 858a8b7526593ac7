# Prometheus alert rules. For the Prometheus Operator, put `groups` under a PrometheusRule's `spec`.
# They keep the labels of the scrape, and expect a job whose name starts with secret-reconciler.
groups:
  - name: secret-reconciler
    rules:
      - alert: SecretReconcilerDown
        expr: absent(up{job=~"secret-reconciler.*"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No daemon answers, so nothing is rotated or repaired.
      - alert: SecretReconcilerSourceDown
        expr: secret_reconciler_source_up == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The repo cannot be fetched, or its newest commit is not trusted.
      - alert: SecretReconcilerConfigRefused
        expr: secret_reconciler_config_valid == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The changed config is refused. The old one is in force only until a restart.
      - alert: SecretReconcilerProblems
        expr: secret_reconciler_problems > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} problems with files, the source or discovery. See `reconcile status`."
      - alert: SecretReconcilerClusterUnreachable
        expr: secret_reconciler_cluster_state{state="unreachable"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} cannot be reached."
      - alert: SecretReconcilerClusterBehind
        expr: |
          secret_reconciler_cluster_current == 0
          and ignoring (state) secret_reconciler_cluster_state{state="ok"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} does not have the newest commit, or that of its wave."
      - alert: SecretReconcilerWaveFailed
        expr: secret_reconciler_wave_state{state=~"failed|reverted"} == 1
        labels: {severity: critical}
        annotations:
          summary: "The wave {{ $labels.wave }} has {{ $labels.state }}. See `reconcile rollout status`."
      - alert: SecretReconcilerWaveNeedsApproval
        expr: secret_reconciler_wave_needs_approval == 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "A commit has waited a day to be promoted into the wave {{ $labels.wave }}."
      - alert: SecretReconcilerWavePinned
        expr: secret_reconciler_wave_state{state="pinned"} == 1
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "The wave {{ $labels.wave }} is pinned, so no rotation reaches it."
      - alert: SecretReconcilerSecretsFailed
        expr: secret_reconciler_secrets{action="failed"} > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} Secrets on {{ $labels.cluster }} are invalid or refused."
      - alert: SecretReconcilerSecretsHeld
        expr: secret_reconciler_held_secrets > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Secrets on {{ $labels.cluster }} are held: {{ $labels.hold }}."
      - alert: SecretReconcilerSecretsWaiting
        expr: secret_reconciler_secrets{action="waiting"} > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} Secrets on {{ $labels.cluster }} wait, as for a namespace or an owner."
      - alert: SecretReconcilerDrift
        expr: |
          secret_reconciler_secrets{action=~"create|update|recreate|delete"} > 0
          and ignoring (cluster, action) secret_reconciler_applying == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }} differs from git, and this daemon only reports."
      - alert: SecretReconcilerRepeatedReverts
        expr: increase(secret_reconciler_reverts_total[1h]) > 10
        labels: {severity: warning}
        annotations:
          summary: "Something keeps changing Secrets on {{ $labels.cluster }}. See its Events."
      - alert: SecretReconcilerCertificateExpiring
        expr: secret_reconciler_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A TLS certificate on {{ $labels.cluster }} ends within 14 days."
      - alert: SecretReconcilerNotificationsFailing
        expr: increase(secret_reconciler_notifications_total{result="failure"}[30m]) > 0
        labels: {severity: info}
        annotations:
          summary: Notifications or commit statuses cannot be delivered.
