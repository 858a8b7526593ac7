# `guide NAME` clears away the last guide, and sets up what the guide NAME starts from.
# guides.py sets the variables, and sources this file.

guide() {
  local setup="_guide_${1//-/_}"
  if ! declare -F "$setup" > /dev/null; then
    echo "usage: guide NAME, one of:" $(compgen -A function _guide_ | sed 's/_guide_//; y/_/-/') >&2
    return 2
  fi
  # The reader may since have switched to real clusters, whose contexts have the same names.
  export KUBECONFIG="${GUIDES%/*}/kubeconfig"
  if kill %reconcile 2> /dev/null; then wait %reconcile; fi
  cd "${GUIDES%/*}" && rm -rf "$GUIDES" && mkdir -p "$GUIDES/shop-secrets" && cd "$GUIDES/shop-secrets" || return
  # Not in a condition, where bash would ignore `set -e`.
  (set -e; _empty_namespaces; "$setup") > "$GUIDES/setup.log" 2>&1
  [ $? = 0 ] || { cat "$GUIDES/setup.log" >&2; return 1; }
}

_empty_namespaces() {
  local context
  for context in dev staging prod; do
    kubectl --context $context delete --raw /api/v1/namespaces/shop/secrets
  done
  kubectl --context prod delete --raw /api/v1/namespaces/billing/secrets
  kubectl --context staging -n shop delete --ignore-not-found deployment/web
  kubectl --context staging -n shop delete --ignore-not-found configmap/secret-reconciler-rollout-shop
  kubectl config use-context prod
}

_repo() {
  git init
  git init --bare ../origin.git
  git remote add origin ../origin.git
}

_push() {
  git add -A
  git commit -m "$1"
  git push
}

# Makes the age key FILE, and prints its public half.
_key() {
  mkdir -p "$(dirname "$1")"
  age-keygen -o "$1"
  age-keygen -y "$1"
}

# Writes .sops.yaml for the reader's own key.
_rules() {
  cat > .sops.yaml <<END
creation_rules:
  - encrypted_regex: ^(data|stringData)$
    key_groups:
      - age:
          - $(_key "$XDG_CONFIG_HOME/sops/age/keys.txt")  # alice
END
}

# Writes the Secret shop/db to FILE. Further arguments are lines of its metadata.
_db() {
  mkdir -p "$(dirname "$1")"
  printf '%s\n' 'apiVersion: v1' 'kind: Secret' 'metadata:' '  name: db' '  namespace: shop' \
    "${@:2}" 'stringData:' '  user: shop' '  password: first-password' > "$1"
  sops encrypt --in-place "$1"
}

# A config for staging and prod, which reads what is pushed.
_config() {
  cat > reconciler.yaml <<END
name: shop
source: {url: ../origin.git, interval: 1s}
server: {listen: "$GUIDES_STATUS"}
layers:
  - path: base
clusters:
  - {name: staging, context: staging}
  - {name: prod, context: prod}
END
}

_deliver() {
  _repo
  _config
  _push "Add the database password"
  reconcile --once --apply
}

_guide_first_secret() { :; }

_guide_start() { :; }

_guide_from_flux() {
  cp -r "$SECRET_RECONCILER/examples/flux-repo/." .
  install -D -m 600 "$SECRET_RECONCILER/examples/repo/public-example-key.txt" \
    "$XDG_CONFIG_HOME/sops/age/keys.txt"
  _repo
  _push "Deploy billing with Flux"
  kubectl apply --server-side --field-manager kustomize-controller -f - <<END
apiVersion: v1
kind: Secret
metadata:
  name: database
  namespace: billing
  labels:
    kustomize.toolkit.fluxcd.io/name: billing
    kustomize.toolkit.fluxcd.io/namespace: flux-system
data:
  host: $(printf db.eu.example.com | base64)
  password: $(printf example-billing-password | base64)
END
}

_guide_from_argocd() {
  _rules
  _db apps/shop/db.enc.yaml
  echo 'generators: [ksops.yaml]' > apps/shop/kustomization.yaml
  cat > apps/shop/ksops.yaml <<END
apiVersion: viaduct.ai/v1
kind: ksops
metadata:
  name: secrets
  annotations:
    config.kubernetes.io/function: "exec: {path: ksops}"
files: [db.enc.yaml]
END
  mkdir argocd
  cat > argocd/shop.yaml <<END
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: shop, namespace: argocd}
spec:
  project: default
  source: {repoURL: "https://git.example.com/acme/deploy", path: apps/shop}
  destination: {server: "https://kubernetes.default.svc", namespace: shop}
END
  _repo
  _push "Deploy the shop with Argo CD"
  sops decrypt apps/shop/db.enc.yaml | kubectl apply --field-manager argocd-controller -f -
  kubectl -n shop annotate --field-manager argocd-controller secret/db \
    argocd.argoproj.io/tracking-id=shop:/Secret:shop/db
}

_guide_without_the_key() {
  _rules
  _db base/db.yaml
  _deliver
  mv "$XDG_CONFIG_HOME/sops/age/keys.txt" ../alice.key
}

_guide_rotate() {
  _rules
  _db base/db.yaml '  annotations:' '    secret-reconciler/restart: "true"'
  _deliver
  kubectl --context staging -n shop create -f - <<END
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - {name: web, image: web, envFrom: [{secretRef: {name: db}}]}
END
  kubectl --context staging -n shop rollout status deployment/web
}

_guide_roll_back() {
  _rules
  _db base/db.yaml
  _repo
  _config
  _push "Add the database password"
  sops set base/db.yaml '["stringData"]["password"]' '"wrong-password"'
  _push "Change the database password"
  reconcile --once --apply
}

_guide_off_board() {
  _rules
  echo "          - $(_key ../bob.key)  # bob" >> .sops.yaml
  _db base/db.yaml
  _deliver
}

_guide_share_a_repo() { _repo; }

_guide_install_with_helm() {
  helm uninstall secret-reconciler -n gitops --ignore-not-found
  kubectl -n gitops delete --ignore-not-found secret/secret-reconciler-keys
  cp -r "$SECRET_RECONCILER/config" .
}
