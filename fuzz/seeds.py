"""Valid input for each target to start from. The real sops encrypts what needs it."""

import json
import os
import subprocess
from functools import cache
from pathlib import Path

import yaml

from fuzz.oracle import CANARY
from reconciler.model.identity import OwnerId, SecretId
from reconciler.model.record import Record

KEY_FILE = Path(__file__).parent.parent / "examples/repo/public-example-key.txt"
NEXT_FILE = b"\n==> "  # Then a path and a line end: this is how one input holds a whole repo.
REPO_URL = "https://git.example.com/acme/deploy"

_RECIPIENT = "age1q8pvmd3p8nvlvw882cm5sfud3fawxfdgc5fzr90qkvh5dp2yk9dsa6gy3j"
_HEAD = "apiVersion: v1\nkind: Secret\n"
_SECRET = _HEAD + "metadata: {name: db, namespace: app}\nstringData: {password: %s}\n"
_DOTENV = f"# note\nA={CANARY}\nexport B='{CANARY} b' # c\nC=\"$A\\n${{B}}\"\r\nD: d\n"
_YAML = f"""\
%YAML 1.1
---
base: &base {{a: 1, b: [0x1f, 0o7, 1_000, 1.5e3, .inf, ~, true], "c": '{CANARY}'}}
merged:
  <<: [*base]
  when: 2024-01-02T03:04:05.678+01:00
  day: 2024-02-29
  tagged: [!!binary aGk=, !!int "3", !!float 1, !!str 2, !!timestamp 2001-01-01, !!bool true]
  ? key
  : |+
    {CANARY}
  escaped: "\\u00e9\\x41\\n"  # A comment.
---
- >-
  folded
"""
_JSON = f'{{"a": [1, -0, 2.5e10, null, true], "b": {{"c": "{CANARY} \\ud83d\\ude00\\n"}}}}'
_STEERED = f"""\
{_HEAD}metadata:
  name: db
  namespace: app
  labels: {{tier: db}}
  ownerReferences: [{{apiVersion: a.io/v1, kind: Cluster, name: c, controller: true}}]
  annotations:
    secret-reconciler/layer: merge
    secret-reconciler/prune-keys: unknown
    secret-reconciler/keep-keys: "ca.crt, tmp-*"
    secret-reconciler/protect: "true"
    secret-reconciler/recreate: "true"
    secret-reconciler/restart: "true"
    secret-reconciler/clusters: "env in (prod,dev),!old"
    secret-reconciler/namespaces: "app, team-[a-c]*"
    secret-reconciler/namespace-selector: tls=yes
type: kubernetes.io/tls
immutable: true
data: {{tls.crt: aGk=}}
stringData: {{tls.key: k}}
---
apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: Secret
  metadata:
    name: copy
    namespace: app
    annotations:
      secret-reconciler/copy-from: "{{cluster}}/{{namespace}}/db"
      secret-reconciler/copy-keys: "a, new=old"
- apiVersion: v1
  kind: Secret
  metadata: {{name: m, namespace: app, annotations: {{secret-reconciler/metadata-only: "true"}}}}
- apiVersion: v1
  kind: Secret
  metadata: {{name: pull, namespace: app}}
  type: kubernetes.io/dockerconfigjson
  stringData: {{.dockerconfigjson: "{{}}"}}
"""
_GENERATING = """\
namespace: app
namePrefix: a-
nameSuffix: -z
commonLabels: {a: b}
commonAnnotations: {c: d}
labels: [{pairs: {e: f}, includeSelectors: true}]
generatorOptions: {disableNameSuffixHash: false, immutable: true, labels: {g: h}}
secretGenerator:
- {name: s, type: Opaque, envs: [sealed.env], files: [k=sealed.bin, sealed.ini], literals: [a="b"]}
generators: [ksops.yaml]
==> ksops.yaml
apiVersion: viaduct.ai/v1
kind: ksops
metadata: {name: g}
files: [sealed.yaml]
secretFrom:
- {metadata: {name: f}, type: Opaque, envs: [sealed.env], files: [sealed.json]}
- {metadata: {name: b, labels: {a: b}}, binaryFiles: [k=sealed.bin]}
"""
_PATCHING = f"""\
resources: [base]
components: [part]
patchesStrategicMerge: [patch.yaml]
patches:
- target: {{kind: Secret, name: "d.*", labelSelector: "!a", version: v1}}
  patch: |
    - {{op: add, path: /metadata/labels, value: {{a: b}}}}
    - {{op: copy, from: /stringData/password, path: /stringData/again}}
    - {{op: test, path: /metadata/name, value: db}}
    - {{op: move, from: /stringData/again, path: /stringData/a~1b}}
    - {{op: remove, path: /stringData/a~1b}}
==> patch.yaml
{_HEAD}metadata: {{name: db, namespace: app, annotations: {{a: b}}}}
data: {{$patch: replace, gone: null}}
==> base/kustomization.yaml
resources: [../sealed.yaml]
secretGenerator: [{{name: s, namespace: app, literals: [a=b]}}]
==> part/kustomization.yml
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
secretGenerator: [{{name: s, namespace: app, behavior: merge, envs: [../sealed.env]}}]
"""
_FLUX = f"""\
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata: {{name: app, namespace: flux-system}}
spec:
  path: ./app
  targetNamespace: app
  sourceRef: {{kind: GitRepository, name: flux-system}}
  commonMetadata: {{labels: {{a: b}}}}
  patches: [{{target: {{kind: Secret}}, patch: "[{{op: add, path: /type, value: a/b}}]"}}]
  postBuild: {{substitute: {{a: b}}, substituteFrom: [{{kind: ConfigMap, name: vars}}]}}
---
apiVersion: v1
kind: ConfigMap
metadata: {{name: vars, namespace: flux-system}}
data: {{c: d}}
==> app/db.yaml
{_SECRET % '"${a}-${c:=e}"'}
==> .sourceignore
*.md
!docs/**/[a-c]?.yaml
"""
_ARGOCD = f"""\
apiVersion: argoproj.io/v1alpha1
kind: ApplicationSet
metadata: {{name: set, namespace: argocd}}
spec:
  goTemplate: true
  generators:
  - matrix:
      generators:
      - git: {{repoURL: "{REPO_URL}", directories: [{{path: "apps/*"}}]}}
      - list: {{elements: [{{env: prod}}]}}
  template:
    metadata: {{name: "{{{{.path.basename}}}}-{{{{.env | lower}}}}"}}
    spec:
      source:
        repoURL: {REPO_URL}
        path: "{{{{.path.path}}}}"
        directory: {{recurse: true, include: "{{*.yaml,*.yml}}", exclude: "x/*"}}
      destination: {{server: "https://kubernetes.default.svc", namespace: app}}
==> apps/db/db.yaml
{_SECRET % "p"}
"""
_GO_TEMPLATE = """\
{{- /* note */ -}}{{ range $i, $it := .path.segments }}{{ if eq $it "a" }}{{ $i }}{{ else }}\
{{ printf "%s-%d" ($it | upper) 1 }}{{ end }}{{ end }}{{ .name | replace "o" "0" | quote }}"""
_CONFIG = """\
name: prod
source:
  url: ssh://git@localhost/secrets.git
  ref: main
  interval: 1m30s
  ignore: ["docs/**"]
  auth: {ssh_key_file: ~/id, known_hosts_file: hosts}
  verify: {allowed_signers_file: signers}
keys: {age_files: [age.key], external: {hc_vault: ["https://localhost"]}}
layers: [{path: base}, {path: "c/{cluster}", clusters: env=prod, optional: true, namespace: a}]
clusters: [{name: one, kubeconfig: k, labels: {env: prod}, namespaces: [a], prune: {keys: unknown}}]
discovery: [{kind: cluster-api, from: one, name: "{namespace}-{name}", selector: a}]
prune: {secrets: delete, max_deletions: 3}
copy_sources: ["one/a/*"]
request_timeout: 20
webhook: {listen: "[::1]:9292", secret_file: hook}
high_availability: {cluster: one, namespace: a}
notifications: [{kind: slack, url_file: url}]
commit_status: {kind: gitea, api_url: "https://localhost/api", repository: a/b, token_file: t}
"""
_KUBECONFIG = """\
current-context: a
contexts: [{name: a, context: {cluster: c, user: u}}]
clusters:
- name: c
  cluster: {server: "https://[::1]:6443/k", certificate-authority-data: aGk=, tls-server-name: n}
users:
- name: u
  user:
    token: t
    username: me
    password: p
    as: other
    as-groups: [g]
    client-certificate-data: aGk=
    client-key-data: aGk=
    exec: {command: aws, args: [eks], env: [{name: AWS_PROFILE, value: v}]}
"""
_RULES = f"""\
creation_rules:
- {{path_regex: '\\.env$', age: "{_RECIPIENT}", pgp: "AB CD", kms: "arn:a+arn:b"}}
- key_groups:
  - {{age: [{_RECIPIENT}], hc_vault: ["https://localhost/v1/t/keys/k"], merge: [{{pgp: [AB]}}]}}
  - {{kms: [{{arn: a, role: r}}], azure_keyvault: [{{vaultUrl: u, key: k, version: v}}]}}
"""


def encrypt(name, text, *flags, recipient=_RECIPIENT):
    command = ["sops", "--config", os.devnull, "encrypt", "--age", recipient, *flags]
    quiet = {"AWS_EC2_METADATA_DISABLED": "true", "SOPS_DISABLE_VERSION_CHECK": "1"}
    return subprocess.run(
        [*command, "--filename-override", name, "/dev/stdin"],
        input=text.encode(),
        env={"PATH": os.environ["PATH"], **quiet},
        capture_output=True,
        check=True,
        timeout=60,
    ).stdout


@cache
def sealed_files():
    """One file of each SOPS store. The canary is in them only as ciphertext."""
    return {
        "sealed.yaml": encrypt("a.yaml", _SECRET % CANARY, "--encrypted-regex", "^stringData$"),
        "sealed.json": encrypt("a.json", _JSON),
        "sealed.env": encrypt("a.env", f"# note\nA={CANARY}\nB='{CANARY}'\n"),
        "sealed.ini": encrypt("a.ini", f"; note\n[part]\na = {CANARY}\n"),
        "sealed.bin": encrypt("a.bin", CANARY),
    }


def seeds():
    """Target name → inputs."""
    sealed = sealed_files()
    typed = f"# note\na: [1, 2.5, true, 2024-01-02, {CANARY}]\nb_unencrypted: {{c: d}}\n"
    typed_yaml = encrypt("a.yaml", typed)
    owners = (OwnerId("a.io", "Cluster", "c"),)
    names = [("base",), ("key",), ("label",), ("note",)]
    record = Record("o", "c", SecretId("a", "b"), False, *names, owners, True, True, ("t*",))
    texts = {
        "yaml": [_YAML, _YAML.encode("utf-16")],
        "json": [_JSON],
        "sops-yaml": [sealed["sealed.yaml"], typed_yaml + b"---\n" + sealed["sealed.yaml"]],
        "sops-json": [sealed["sealed.json"]],
        "sops-dotenv": [sealed["sealed.env"]],
        "sops-ini": [sealed["sealed.ini"]],
        "sops-binary": [sealed["sealed.bin"]],
        "sops-rules": [_RULES],
        "dotenv": [_DOTENV, f"A={CANARY}\n\tB=\n"],
        "kustomization": [_GENERATING, _PATCHING],
        "flux": [_FLUX],
        "argocd": [_ARGOCD],
        "envsubst": ["${a} $${b} ${e:=x} ${a:1:2} ${a//c/d} ${a##*[0-9]} ${#a} ${a^^} ${e:-${a}}"],
        "template": [_GO_TEMPLATE, "{{ name }}-{{values.x}}"],
        "glob": ["a*/[^b-d]*\\a/pro?.yaml"],
        "truncation": [
            sealed["sealed.yaml"],
            f"# note\n---\n{_HEAD}metadata: {{name: a}}\ndata:\n",
        ],
        "manifest": [_STEERED, json.dumps(yaml.safe_load(_SECRET % "p")), sealed["sealed.yaml"]],
        "selector": ["a=b, c!=d,e.io/f in (g, h),i notin (j),!k,l"],
        "record": [record.dump()],
        "config": [_CONFIG],
        "kubeconfig": [_KUBECONFIG],
        "scrubber": ['denied: map[a:\0] "\0" is weak', "value \0 in /api/v1/secrets [1 2 3]"],
    }
    return {
        name: [it if isinstance(it, bytes) else it.encode() for it in inputs]
        for name, inputs in texts.items()
    }
