import json
from datetime import UTC, datetime

import pytest
from cryptography import x509

from reconciler.model import limits
from sandbox.client import ApiError, decode, secret_path
from tests.definitions.repos import compose, data_of, secret

WORDS = ["a", "A", "0", "a-b", "a_b", "a.b", "a..b", "-a", "a-", ".a", "a.", ".", "..", "..a", "_"]
WORDS += ["", "a b", "a\n", "\u00e9", "\u212a", "a/b", "A/b", "a/B", "/a", "a/", "a/b/c", "a:b"]
WORDS += ["a" * n for n in (63, 64, 253, 254)] + ["a" * n + "/b" for n in (253, 254)]
BASE64 = ["", "YQ==", "YQ=", "YQ", "YR==", "YQ===", "YWJj=", "YWJj====", "YQ==YQ==", "Y\r\nQ=\n=\n"]
BASE64 += ["YQ== ", " YQ==", "-_-_", "+/+/", "=", "====", "Y", "YWI=", "YWI==", "\u00e9"]
JSON = ["{}", "null", "[]", "1", "", " {} ", "{} x", '{"a": NaN}', '{"a": 1e999}', "\ufeff{}"]
JSON += ['{"a": "\\ud800"}', '{"a": "\t"}', b'{"a": "\xff"}', '{"a": %s}' % ("9" * 400)]
KEYS = [{}, {"tls.crt": ""}, {"tls.key": ""}, {"tls.crt": "", "tls.key": ""}, {"username": ""}]
KEYS += [{"password": "x"}, {"ssh-privatekey": ""}, {"ssh-privatekey": "x"}]
TYPES = ["tls", "basic-auth", "ssh-auth", "dockercfg", "dockerconfigjson", "service-account-token"]
TYPES = [
    "Opaque",
    "bootstrap.kubernetes.io/token",
    "any thing",
    *(f"kubernetes.io/{it}" for it in TYPES),
]
ACCOUNT = "kubernetes.io/service-account.name"


def manifests():
    for word in WORDS:
        yield secret(word)
        yield secret("s", {word: "x"})
        yield secret("s", labels={word: "x"})
        yield secret("s", labels={"x": word})
        yield secret("s", annotations={word: "x"})
    yield from (secret("s") | {"data": {"a": text}} for text in BASE64)
    yield from (secret("s", data, type=kind) for kind in TYPES for data in KEYS)
    for kind in ("dockercfg", "dockerconfigjson"):
        yield from (secret("s", {f".{kind}": it}, type=f"kubernetes.io/{kind}") for it in JSON)
    yield from (secret("s", type=TYPES[-1], annotations={ACCOUNT: it}) for it in ("", "a"))
    for over in (0, 1):
        yield secret("s", {"a": "x" * (limits.SECRET_BYTES - 1), "b": "x" * (1 + over)})
        yield secret("s", annotations={"a": "\u00e9" + "x" * (limits.ANNOTATION_BYTES - 3 + over)})
    for odd in (1, True, ["x"], {"a": "b"}):
        yield from (secret("s", stringData={"a": odd}), secret("s", labels={"a": odd}))
        yield from (secret("s", immutable=odd), secret("s", type=odd))


def test_we_accept_exactly_what_the_api_server_accepts(cluster):
    cluster.create_namespace("app")
    differences = []
    for manifest in manifests():
        try:
            theirs = decode(cluster.create(secret_path("app"), manifest, dryRun="All"))
        except ApiError:
            theirs = None
        desired = compose({"a.json": json.dumps(manifest)})
        if (theirs is None) != bool(desired.problems):
            differences.append((theirs is not None, str(manifest)[:200]))
    assert not differences, "\n".join(map(str, differences))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"steer": {"prune-key": "unknown"}}, "did you mean secret-reconciler/prune-keys?"),
        ({"annotations": {"secret-reconcilier/protect": "true"}}, "mean secret-reconciler/protect"),
        ({"annotations": {"secret-reconciler.io/layer": "merge"}}, "mean secret-reconciler/layer"),
        ({"annotations": {"kustomize.config.k8s.io/behavior": "Replace"}}, '"merge" or "replace"'),
        ({"labels": {"secret-reconciler/protect": "true"}}, "move it under `annotations`"),
        ({"steer": {"protect": "yes"}}, 'must be "true" or "false"'),
        ({"steer": {"protect": True}}, "put it in quotes"),
        ({"steer": {"clusters": ""}}, "is not a label selector"),
        ({"steer": {"suspend": "true"}}, "belongs on the live Secret"),
        ({"stringdata": {"a": "1"}}, "did you mean stringData?"),
        ({"kind": "secret"}, "`kind: Secret`"),
        ({"kind": "Secrte", "steer": {"copy-from": "one/app/source"}}, "`kind: Secret`"),
        ({"stringData": {"sops_mac": "1"}}, "is SOPS metadata"),
        ({"stringData": {"a": None}}, "has no value"),
        ({"stringData": {"pin=1234": None}}, 'the key "pin=..." is not valid'),
    ],
)
def test_a_typo_fails_its_own_secret_and_says_how_to_fix_it(fields, message):
    desired = compose({"a.yaml": [secret("db", **fields), secret("ok")]})
    assert data_of(desired) == {"app/db": None, "app/ok": {}}
    assert message in desired.problems[0].message


def test_a_copy_that_has_lost_its_kind_does_not_pass_for_a_removal():
    copy = secret("db", steer={"copy-from": "one/app/source"})
    del copy["kind"]
    desired = compose({"a.yaml": [copy]})
    assert (data_of(desired), bool(desired.unknown_rest)) == ({"app/db": None}, True)


def test_neighbours_that_are_no_secrets_are_skipped_even_if_they_do_not_parse():
    config_map = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"secret": "x"}}
    files = {
        "mixed.yaml": [config_map, None, "text", secret("db", {"a": "1"})],
        "chart/deploy.yaml": "kind: Deployment\n{{- if .Values.secret }}\n\t[",
        "sealed.yaml": "apiVersion: bitnami.com/v1alpha1\nkind: SealedSecret\n",
        "other-group.yaml": "apiVersion: secretsmanager.example.com/v1\nkind: Secret\n",
        "issuer.yaml": "kind: Gateway\nspec:\n  refs:\n  - kind: Secret\n    name: tls\n",
        "values.yaml": [{"extraObjects": [secret("charted")]}],
        "template.yaml": [{"apiVersion": "v1", "kind": "Template", "objects": [secret("t")]}],
        "account.yaml": "apiVersion: v1\nkind: ServiceAccount\nsecrets: [{kind: Secret, name: a}]",
        "tsconfig.json": "{ // secrets\n}",
        "README.md": "kind: Secret\n\t[",
        "empty.yaml": "",
    }
    desired = compose(files)
    assert (data_of(desired), desired.problems) == ({"app/db": {"a": "1"}}, ())


def test_an_extension_in_capitals_hides_no_secret():
    files = {"a.YAML": [secret("a")], "b.Json": [secret("b")]}
    assert data_of(compose(files)) == {"app/a": {}, "app/b": {}}


def test_plaintext_and_ciphertext_never_reach_the_cluster(project, cluster):
    def text(name):
        return json.dumps(project.secret(name, {"a": "1", "b": "2"}))

    project.write_plain("plain.json", text("plain"))
    partly = project.encrypt("a.json", text("partly"), "--encrypted-regex", "^a$")
    project.write_plain("partly.json", partly)
    stripped = json.loads(project.encrypt("a.json", text("stripped")))
    del stripped["sops"]
    project.write_plain("stripped.json", json.dumps(stripped))
    envelope = stripped["stringData"]["a"]
    twice = project.secret("twice", {"a": envelope.encode()})
    project.write("a.yaml", twice, project.secret("inside", {"a": f"x: {envelope}"}))
    project.write_plain("no-values.json", json.dumps(project.secret("no-values")))
    assert project.apply().exit_code == 1
    assert cluster.secrets(project.namespace).keys() == {"no-values"}
    project.configure(allow_plaintext=True)
    assert project.apply().exit_code == 1
    assert cluster.secrets(project.namespace).keys() == {"no-values", "plain", "partly"}


def test_a_doubtful_certificate_is_applied_with_a_warning(project, cluster):
    (certificate, key), (_, other_key) = (
        [file.read_text() for file in cluster.authority.issue()] for _ in range(2)
    )
    pairs = {"good": (certificate, key), "mixed": (certificate, other_key), "junk": ("x", key)}
    secrets = [
        project.secret(name, {"tls.crt": pair[0], "tls.key": pair[1]}, type="kubernetes.io/tls")
        for name, pair in pairs.items()
    ]
    project.write("a.yaml", *secrets)
    result = project.apply()
    assert (result.exit_code, cluster.secrets(project.namespace).keys()) == (0, pairs.keys())
    messages = sorted(warning["message"] for warning in result.report["warnings"])
    junk, mixed = (it for it in messages if "the server warns" not in it)
    assert "junk: tls.crt is not a PEM certificate" in junk
    assert "mixed: tls.key does not match" in mixed
    end = x509.load_pem_x509_certificate(certificate.encode()).not_valid_after_utc
    assert datetime.fromisoformat(result.change("good")["expires"]).astimezone(UTC) == end
    project.configure(expiry_warning="400d")
    assert any("good" in warning["message"] for warning in project.preview().report["warnings"])
