# yaml-language-server: $schema=schema.json
#
# Every setting of secret-reconciler. All sections are optional: copy what you need into
# reconciler.yaml. Relative paths start at this file's folder. See docs/reference/configuration.md.

name: prod                          # The owner id on every managed Secret.

source:
  url: ssh://git@git.example.com/secrets.git  # https, ssh, or a local repo's path.
  ref: main                         # Branch, tag or commit.
  path: .                           # Where layer paths start, inside the repo.
  interval: 60s                     # How often the daemon polls.
  timeout: 2m                       # For one fetch.
  ignore: ["docs/**"]               # .gitignore patterns.
  auth:
    ssh_key_file: git/id_ed25519    # These two are for an ssh URL.
    known_hosts_file: git/known_hosts
    username: git                   # These three are for an https URL.
    token_file: git/token
    ca_file: git/ca.crt
    github_app:                     # In place of username and token_file.
      id: 123456
      installation_id: 7890123
      key_file: git/app.pem
      api_url: https://git.example.com/api/v3
  verify:                           # Accept only signed commits. One of the two is enough.
    allowed_signers_file: git/allowed_signers
    pgp_keyring_file: git/signers.asc

keys:
  age_files: [age.key]
  gnupg_home: gnupg
  external:                         # Through the sops binary. Only what is listed is contacted.
    hc_vault: ["https://vault.example.com"]
    kms: ["arn:aws:kms:eu-west-1:111122223333:key/*"]
    gcp_kms: ["projects/example/locations/global/keyRings/sops/cryptoKeys/*"]
    azure_kv: ["https://example.vault.azure.net"]
    age: ["age1yubikey1*"]

layers:                             # In order: later ones win.
  - path: base
  - path: env/prod
    clusters: env=prod              # A label selector.
  - path: teams/payments
    namespace: payments             # Whichever namespace its Secrets name.
  - path: teams/search
    namespaces: [search, "search-*"]  # It can touch no others.
    keys:                           # Only these open its files, and they open no other layer's.
      age_files: [search.key]
      gnupg_home: search-gnupg
      external: {hc_vault: [], kms: [], gcp_kms: [], azure_kv: [], age: []}
  - path: "clusters/{cluster}"
    optional: true                  # The folder may be missing.
  - path: argocd
    follow: argocd                  # Or flux. Reads what that tool would deliver from here.
    repo: https://git.example.com/acme/deploy
    home: "{cluster}"               # The cluster that Argo CD calls in-cluster.

clusters:
  - name: mgmt
    in_cluster: true                # Use the Pod's service account.
    target: false                   # Only for discovery, copy-from and Leases.
  - name: eu-1
    kubeconfig: kubeconfig
    context: eu-1
    auth:                           # In place of the kubeconfig's user. Or gke: {}, aks: {}.
      eks: {cluster: eu-1, region: eu-west-1, role_arn: "arn:aws:iam::111122223333:role/secrets"}
    labels: {env: prod}
    namespaces: [app, payments]     # The only ones touched. Roles there are enough.
    previous_names: [europe]        # After a rename, or a restore into a new cluster.
    paused: false
    prune: {keys: unknown}          # Overrides the top-level fields that it sets.

discovery:
  - kind: cluster-api               # Or argocd.
    from: mgmt
    from_namespaces: [fleet]        # Where to look.
    selector: secrets=managed       # Only objects with these labels.
    name: "{namespace}.{name}"
    allow_exec: [aws-iam-authenticator]  # Commands that discovered credentials may run.
    auth:                           # As above. Leave `cluster` out unless only one is found.
      eks: {cluster: null, region: eu-west-1, role_arn: null}
    labels: {env: prod}
    namespaces: []                  # Empty: all of them.
    prune: {max_deletions: 3}

prune:
  keys: owned                       # unknown: also remove keys that git never had.
  secrets: orphan                   # delete: delete Secrets that git no longer defines.
  max_deletions: 10                 # Per cluster and pass.
  in_use: hold                      # warn, the default: remove it even if a workload requires it.

copy_sources: ["mgmt/vault/*"]      # CLUSTER/NAMESPACE/NAME globs that copy-from may read.
default_namespace: null             # Unset: a Secret that names none is an error.
create_namespaces: false
restart_workloads: false            # Let the `restart` annotation roll workloads.
allow_plaintext: false              # Accept values that were not encrypted.
kustomize:
  name_hash: false                  # true: kustomize's suffixed names.
  remote: refuse                    # skip: leave charts and remote bases to another tool.

request_timeout: 20s                # For an API server's answer.
expiry_warning: 14d                 # Warn of TLS certificates that end this soon.

# The rest is for the daemon.

resync_interval: 10m                # List each cluster afresh this often.

server:                             # /healthz, /readyz, /metrics, /status and the page.
  listen: "127.0.0.1:8080"
  token_file: status.token          # If set, /status and the page ask for it.

webhook:                            # POST /webhook.
  listen: "0.0.0.0:9292"
  secret_file: hook.secret

high_availability:                  # Replicas share the clusters through Leases kept here.
  cluster: mgmt
  namespace: secret-reconciler
  lease_duration: 14s               # How long a silent replica keeps its clusters.

rollout:                            # A commit reaches one wave of clusters after another.
  state: {cluster: mgmt, namespace: secret-reconciler}  # Default: that of high_availability.
  waves:                            # The clusters that none selects form a last wave, `rest`.
    - name: staging
      clusters: env=staging
      soak: 10m                     # How long it must stay healthy here.
      max_unreachable: 0
    - name: prod
      clusters: env=prod
      approval: true                # Wait for `reconcile rollout promote`.
  timeout: 10m                      # For a wave to become healthy.
  on_failure: halt                  # Or revert.

notifications:
  - kind: slack                     # Or webhook.
    url_file: slack.url

commit_status:
  kind: gitea                       # Or github, gitlab, azure-devops, bitbucket, bitbucket-server.
  api_url: https://git.example.com/api/v1
  repository: platform/secrets
  token_file: git/status.token
