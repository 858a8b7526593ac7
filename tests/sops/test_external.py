"""Keys that go through the sops binary: a real Vault, AWS KMS on moto, and post-quantum age."""

import json
import os
import sys
from contextlib import suppress
from urllib.request import Request, urlopen

import pytest

from reconciler.sops import NoKey, datakeys, parse, process
from reconciler.sops.editor import Editor
from sandbox.process import LOOPBACK, Port, Service
from tests.sops.cases import add_metadata
from tests.sops.oracle import CANARY, age_key, password
from tests.sops.test_editor import rule_of, written

TOKEN = "test-root-token"
ACCOUNT = "123456789012"
ARN = f"arn:aws:kms:eu-west-1:{ACCOUNT}:key/1234"
ROLE = f"arn:aws:iam::{ACCOUNT}:role/reader"
GCP = "projects/p/locations/global/keyRings/r/cryptoKeys/k"


def call(url, body=None, headers=None):
    data = None if body is None else json.dumps(body).encode()
    with urlopen(Request(url, data, headers or {"X-Vault-Token": TOKEN}), timeout=60) as response:
        return response.read()


def answers(url, body=None):
    with suppress(OSError):
        call(url, body)
        return True
    return False


@pytest.fixture(scope="module")
def vault_server(tmp_path_factory):
    log = tmp_path_factory.mktemp("vault") / "log"
    flags = ["-dev", "-dev-no-store-token", f"-dev-root-token-id={TOKEN}"]
    with (
        Port() as port,
        Service(["vault", "server", *flags, f"-dev-listen-address={port.address}"], log) as server,
    ):
        url = f"http://{port.address}"
        server.wait_until(lambda: answers(f"{url}/v1/sys/mounts/transit", {"type": "transit"}))
        call(f"{url}/v1/transit/keys/main", {})
        yield url


@pytest.fixture
def vault(vault_server, monkeypatch):
    monkeypatch.setenv("VAULT_TOKEN", TOKEN)
    return vault_server


@pytest.fixture
def kms(tmp_path, monkeypatch):
    """The ARN of a key on moto, which is where the environment sends all AWS requests."""
    with (
        Port() as port,
        Service(
            [sys.executable, "-m", "moto.server", "-H", LOOPBACK, "-p", port.number],
            tmp_path / "log",
        ) as server,
    ):
        url = f"http://{port.address}"
        server.wait_until(lambda: answers(f"{url}/moto-api/"))
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        headers = {
            "Authorization": "AWS4-HMAC-SHA256 Credential=test/20240101/eu-west-1/kms/aws4_request",
            "Content-Type": "application/x-amz-json-1.1",
            "X-Amz-Target": "TrentService.CreateKey",
        }
        yield json.loads(call(url, {}, headers))["KeyMetadata"]["Arn"]


@pytest.fixture
def stand_in(script, monkeypatch, home):
    """`stand_in(body)` puts a script in the place of sops, and returns the log of its starts."""

    def install(body="exit 1"):
        (home / "starts").touch()
        path = script("sops", f"echo >> {home}/starts\n{body}")
        monkeypatch.setenv("PATH", str(path.parent), prepend=os.pathsep)
        return home / "starts"

    return install


@pytest.fixture(scope="module")
def foreign(oracle):
    """`foreign(kind, entry)` is a file that none of our keys opens, with that entry added."""
    text = oracle.encrypt(keys={"age": "$stranger"}).decode()
    return lambda kind, entry: add_metadata(f"{kind}: [{json.dumps({'enc': 'x'} | entry)}]\n")(
        text
    ).encode()


def for_vault(oracle, vault, **options):
    return oracle.encrypt(keys={"hc_vault_transit_uri": f"{vault}/v1/transit/keys/main"}, **options)


def test_a_written_file_opens_with_vault_and_with_kms(oracle, vault, kms):
    groups = [{"hc_vault": [f"{vault}/v1/transit/keys/main"]}, {"kms": [{"arn": kms}]}]
    raw = written(oracle, {"key_groups": groups})
    assert CANARY in oracle.decrypt(raw).decode()
    decryptor = oracle.decryptor(external={"hc_vault": [vault], "kms": [kms]})
    editor = Editor.open(parse("db.yaml", raw), decryptor)
    editor.rotate(rule_of(oracle, {"hc_vault_transit_uri": groups[0]["hc_vault"][0]}).keys)
    file = oracle.save("db.yaml", editor.save())
    oracle.sops("set", file, '["stringData"]["password"]', '"by-sops"')
    assert password(decryptor, file.read_bytes()) == "by-sops"


def test_vault_is_asked_once_for_a_file_and_leaves_nothing_on_disk(
    oracle, vault, monkeypatch, tmp_path
):
    raw = for_vault(oracle, vault)
    printed = oracle.decrypt(raw)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    decryptor = oracle.decryptor(external={"hc_vault": [f"{vault}/"]})
    assert password(decryptor, raw) == CANARY
    assert list(tmp_path.iterdir()) == []
    monkeypatch.setenv("VAULT_TOKEN", "revoked")
    assert password(decryptor, raw) == CANARY
    assert decryptor.content(parse("db.yaml", raw)) == printed


def test_the_permission_to_decrypt_is_enough(oracle, vault, monkeypatch):
    raw = for_vault(oracle, vault)
    policy = 'path "transit/decrypt/main" { capabilities = ["update"] }'
    call(f"{vault}/v1/sys/policies/acl/reader", {"policy": policy})
    token = json.loads(call(f"{vault}/v1/auth/token/create", {"policies": ["reader"]}))
    monkeypatch.setenv("VAULT_TOKEN", token["auth"]["client_token"])
    assert password(oracle.decryptor(external={"hc_vault": [vault]}), raw) == CANARY


def test_a_refusal_by_vault_is_reported_without_its_words(oracle, vault, monkeypatch, capfd):
    raw = for_vault(oracle, vault)
    decryptor = oracle.decryptor(external={"hc_vault": [f"{vault}/v1/transit/keys/main"]})
    monkeypatch.setenv("VAULT_TOKEN", "revoked")
    with pytest.raises(NoKey, match=r"keys/main \(sops could not decrypt it") as caught:
        password(decryptor, raw)
    assert "permission denied" not in str(caught.value) + "".join(capfd.readouterr())
    monkeypatch.setenv("VAULT_TOKEN", TOKEN)
    assert password(decryptor, raw) == CANARY


def test_key_groups_mix_vault_with_the_configured_age_and_pgp_keys(oracle, vault, monkeypatch):
    groups = [{"age": ["$age"]}, {"pgp": ["$pgp"]}, {"hc_vault": [f"{vault}/v1/transit/keys/main"]}]
    raw = oracle.encrypt(keys={"key_groups": groups})
    allowed = {"hc_vault": [vault]}
    assert password(oracle.decryptor(external=allowed), raw) == CANARY
    monkeypatch.setenv("SOPS_AGE_KEY_FILE", str(oracle.age_file))
    with pytest.raises(NoKey, match="needs 3 of its key groups, and 2 could be decrypted"):
        password(oracle.decryptor(external=allowed, age_files=[]), raw)


def test_an_unlisted_address_beside_a_listed_one_is_never_contacted(oracle, vault):
    raw = for_vault(oracle, vault)
    with Port() as port:
        port.listen()
        port.setblocking(False)
        entry = f"{{vault_address: 'http://{port.address}', engine_path: transit, key_name: main, "
        entry += "enc: x, created_at: '2024-01-02T03:04:05Z'}"
        raw = raw.replace(b"hc_vault:\n", f"hc_vault:\n        - {entry}\n".encode())
        decryptor = oracle.decryptor(external={"hc_vault": [vault]})
        assert CANARY.encode() in decryptor.content(parse("db.yaml", raw))
        with pytest.raises(BlockingIOError):
            port.accept()


def test_aws_kms_with_a_context_a_role_and_a_profile(oracle, kms):
    entry = {"arn": kms, "role": ROLE, "context": {"team": "db"}}
    raw = oracle.encrypt(keys={"key_groups": [{"kms": [entry]}]})
    listed = [f"arn:aws:kms:*:{ACCOUNT}:key/*", ROLE]
    assert password(oracle.decryptor(external={"kms": listed}), raw) == CANARY
    with pytest.raises(NoKey, match="sops could not decrypt it"):
        password(oracle.decryptor(external={"kms": listed}), raw.replace(b"team: db", b"team: web"))

    # This profile does not exist, so sops fails exactly when it is told to use it.
    named = raw.replace(b'aws_profile: ""', b"aws_profile: admin")
    assert password(oracle.decryptor(external={"kms": listed}), named) == CANARY
    with pytest.raises(NoKey, match="sops could not decrypt it"):
        password(oracle.decryptor(external={"kms": [*listed, "profile:admin"]}), named)


def test_a_post_quantum_key_is_used_when_listed_and_only_from_the_configured_files(
    oracle, home, monkeypatch
):
    raw = oracle.encrypt(keys={"age": "$pq"})
    allowed = {"age": ["age1pq1*"]}
    assert password(oracle.decryptor(external=allowed), raw) == CANARY
    with pytest.raises(NoKey, match=r"not listed under keys\.external\.age"):
        password(oracle.decryptor(), raw)

    usual = home / ".config/sops/age/keys.txt"
    usual.parent.mkdir(parents=True)
    usual.write_bytes((oracle.folder / "pq.key").read_bytes())
    assert password(oracle.decryptor(external=allowed, age_files=None), raw) == CANARY
    monkeypatch.setenv("SOPS_AGE_KEY", usual.read_text())
    age_key(home / "other.key", "-pq")
    with pytest.raises(NoKey, match="sops could not decrypt it"):
        password(oracle.decryptor(external=allowed, age_files=[home / "other.key"]), raw)


# Speaks age's plugin protocol, and "wraps" a key by handing it back.
PLUGIN = """
while read -r line && [ "$line" != "-> done" ]; do
  case "$line" in "-> wrap-file-key" | "-> recipient-stanza 0 echo") read -r key ;; esac
done
case "$1" in *recipient*) reply="recipient-stanza 0 echo" ;; *) reply="file-key 0" ;; esac
printf -- '-> %s\\n%s\\n-> done\\n\\n' "$reply" "$key"
cat > /dev/null
"""


def test_an_age_plugin_is_run_only_when_listed(oracle, script, monkeypatch, home):
    plugin = script("age-plugin-echo", f"touch {home}/ran\n{PLUGIN}")
    monkeypatch.setenv("PATH", str(plugin.parent), prepend=os.pathsep)
    raw = oracle.encrypt(keys={"age": "age1echo1qy05l503"})
    (home / "ran").unlink()
    (home / "key").write_text("AGE-PLUGIN-ECHO-1QYWKK6K6\n")
    with pytest.raises(NoKey, match="not listed"):
        password(oracle.decryptor(age_files=[home / "key"]), raw)
    assert not (home / "ran").exists()
    listed = oracle.decryptor(age_files=[home / "key"], external={"age": ["age1echo1*"]})
    assert password(listed, raw) == CANARY


def at_vault(address="http://127.0.0.1:1", engine="transit", key="main"):
    return {"vault_address": address, "engine_path": engine, "key_name": key}


@pytest.mark.parametrize(
    ("kind", "entry", "listed", "reason"),
    [
        ("hc_vault", at_vault(), [], "not listed under keys.external.hc_vault"),
        ("hc_vault", at_vault("http://127.0.0.1:12"), ["http://127.0.0.1:1"], "not listed"),
        ("hc_vault", at_vault(), ["http://127.0.0.1:1/v1/transit/keys/other"], "not listed"),
        ("hc_vault", at_vault(key="../../other"), ["http://127.0.0.1:1"], "well-formed"),
        ("hc_vault", at_vault(engine="transit/.."), ["http://127.0.0.1:1"], "well-formed"),
        ("kms", {"arn": ARN}, [f"{ARN}5"], "not listed under keys.external.kms"),
        ("kms", {"arn": ARN, "role": ROLE}, [ARN], "its role is not listed"),
        ("kms", {"arn": ARN.replace("eu-west-1", "a.invalid/")}, ["*"], "well-formed"),
        (
            "gcp_kms",
            {"resource_id": GCP},
            ["projects/q/*"],
            "not listed under keys.external.gcp_kms",
        ),
        ("gcp_kms", {"resource_id": f"{GCP}/../other"}, ["projects/p/*"], "well-formed"),
        (
            "azure_kv",
            {"vault_url": "https://b.invalid", "name": "k"},
            ["https://a.invalid"],
            "not listed",
        ),
        (
            "azure_kv",
            {"vault_url": "https://a.invalid", "name": "k?"},
            ["https://a.invalid"],
            "well-formed",
        ),
        ("hckms", {"key_id": "region:key"}, None, "not supported"),
    ],
)
def test_sops_is_not_started_for_a_key_that_is_not_allowed(
    oracle, foreign, stand_in, kind, entry, listed, reason
):
    starts = stand_in()
    with pytest.raises(NoKey, match=reason):
        password(oracle.decryptor(external={kind: listed} if listed else {}), foreign(kind, entry))
    assert starts.read_text() == ""


def test_a_silent_service_is_waited_for_once_and_not_once_a_file(
    oracle, foreign, stand_in, monkeypatch
):
    files = [
        parse("db.yaml", foreign("hc_vault", at_vault() | {"enc": f"x{n}"})) for n in range(40)
    ]
    starts = stand_in("sleep 600")
    monkeypatch.setattr(process, "TIMEOUT_SECONDS", 1)
    results = oracle.decryptor(external={"hc_vault": ["http://127.0.0.1:1"]}).documents(files)
    assert all("sops timed out after 1 s" in str(result) for result in results)
    assert starts.read_text().count("\n") <= datakeys.PARALLEL_PROGRAMS
