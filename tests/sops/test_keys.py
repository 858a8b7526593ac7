"""Where age, SSH and PGP keys are found, and what is said when they are not."""

import logging
import shutil
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from reconciler.config.source import KeySettings
from reconciler.sops import Decryptor, NoKey, datakeys, parse, process
from sandbox.process import eventually
from tests.sops.oracle import CANARY, age_key, password, run, ssh_key


@pytest.fixture(scope="module")
def raw(oracle):
    return oracle.encrypt()


def by_default():
    return Decryptor(KeySettings())


def error_of(decryptor, raw):
    with pytest.raises(NoKey) as caught:
        password(decryptor, raw)
    return str(caught.value)


def identity(file):
    return file.read_text().split()[-1]


@pytest.mark.parametrize(
    ("place", "make"),
    [
        ("SOPS_AGE_KEY", age_key),
        ("SOPS_AGE_KEY_FILE", age_key),
        ("SOPS_AGE_KEY_CMD", age_key),
        ("XDG_CONFIG_HOME", age_key),
        (".config/sops/age/keys.txt", age_key),
        ("SOPS_AGE_SSH_PRIVATE_KEY_FILE", ssh_key),
        ("SOPS_AGE_SSH_PRIVATE_KEY_CMD", ssh_key),
        (".ssh/id_ed25519", ssh_key),
        (".ssh/id_rsa", lambda path: ssh_key(path, "-t", "rsa", "-b", "2048", "-m", "PEM")),
    ],
)
def test_a_key_is_found_wherever_sops_finds_it(oracle, home, monkeypatch, place, make):
    file = home / (place if "/" in place else "my keys/sops/age/keys.txt")
    raw = oracle.encrypt(keys={"age": make(file)})
    monkeypatch.delenv("XDG_CONFIG_HOME")
    value = {
        "KEY": f"{identity(oracle.age_file)} {identity(file)}",
        "FILE": str(file),
        "CMD": f"cat '{file}'",
        "HOME": str(home / "my keys"),
    }.get(place.rpartition("_")[2])
    if value:
        monkeypatch.setenv(place, value)
    assert CANARY.encode() in run("sops", "decrypt", oracle.save("db.yaml", raw)).stdout
    assert password(by_default(), raw) == CANARY
    assert (file in by_default().watched_paths()) == (not place.endswith(("_KEY", "_CMD")))
    # Files that are named in the settings replace all of these places.
    error_of(Decryptor(KeySettings(age_files=[oracle.age_file])), raw)


@pytest.mark.parametrize("make", [age_key, ssh_key])
def test_a_key_file_is_read_as_people_save_it(oracle, tmp_path, make):
    file = tmp_path / "key"
    raw = oracle.encrypt(keys={"age": make(file)})
    text = file.read_text()
    for saved in (
        text.encode("utf-8-sig"),
        text.replace("\n", "\r\n").encode("utf-16"),
        text.replace("\n", " \t\r\n").encode(),
        f"\n  {text.rstrip()}".encode(),
    ):
        file.write_bytes(saved)
        assert password(oracle.decryptor(age_files=[file]), raw) == CANARY


def test_with_no_key_at_all_the_error_is_short_and_names_the_usual_places(raw, home):
    message = error_of(by_default(), raw).replace(str(home), "~")
    assert "in SOPS_AGE_KEY_FILE (not set), ~/.config/sops/age/keys.txt (missing). " in message
    assert len(message) < 350
    ssh_key(home / ".ssh/id_ed25519")
    assert ".ssh/id_ed25519 (1 key)" in error_of(by_default(), raw)


def test_no_key_names_the_recipients_and_each_place_with_its_fault(oracle, raw, tmp_path):
    (tmp_path / "typo").write_text(f"# mine\n{identity(oracle.age_file)[:-1]}\n")
    (tmp_path / "sealed").write_text("-----BEGIN AGE ENCRYPTED FILE-----\n")
    (tmp_path / "binary").write_bytes(b"\xff\x00")
    (tmp_path / "folder").mkdir()
    ssh_key(tmp_path / "ssh", "-N", "a passphrase", "-a", "1")
    notes = {
        "typo": "0 keys; line 2 is unusable: not an age secret key",
        "sealed": "0 keys; unusable: it has a passphrase",
        "binary": "0 keys; unusable: not text",
        "folder": "unusable: Is a directory",
        "ssh": "0 keys; unusable: not an ed25519 or RSA SSH key without a passphrase",
        "absent": "missing",
    }
    files = [tmp_path / name for name in notes]
    message = error_of(oracle.decryptor(age_files=files), raw)
    for name, note in notes.items():
        assert f"{tmp_path / name} ({note}" in message
    assert oracle.key("age") in message
    assert "reconcile rekey" in message
    assert "AGE-SECRET" not in message
    assert password(oracle.decryptor(age_files=[*files, oracle.age_file]), raw) == CANARY


def test_a_key_command_runs_once_a_batch_and_is_told_the_recipient(
    oracle, script, monkeypatch, home
):
    command = script("keys", f'echo "$SOPS_AGE_RECIPIENT" >> {home}/log; cat {oracle.age_file}')
    monkeypatch.setenv("SOPS_AGE_KEY_CMD", str(command))
    found = by_default().documents([parse("db.yaml", oracle.encrypt()) for _ in range(3)])
    assert [each["stringData"]["password"] for (each,) in found] == [CANARY] * 3
    assert (home / "log").read_text().split() == [oracle.key("age")]


def test_what_a_failing_key_command_prints_stays_private(raw, script, monkeypatch, capfd):
    monkeypatch.setenv(
        "SOPS_AGE_KEY_CMD", str(script("keys", f"echo {CANARY} | tee /dev/stderr; exit 3"))
    )
    message = error_of(by_default(), raw)
    assert "SOPS_AGE_KEY_CMD (unusable: it failed with exit code 3)" in message
    assert CANARY not in message + "".join(capfd.readouterr())


def test_a_failure_is_not_remembered_and_only_the_latest_keys_are(
    oracle, raw, tmp_path, monkeypatch
):
    monkeypatch.setattr(datakeys, "CACHED_KEYS", 1)
    file, later = tmp_path / "key", oracle.encrypt()
    decryptor = oracle.decryptor(age_files=[file])
    error_of(decryptor, raw)
    shutil.copy(oracle.age_file, file)
    assert password(decryptor, raw) == password(decryptor, later) == CANARY
    file.unlink()
    assert password(decryptor, later) == CANARY
    error_of(decryptor, raw)


def test_gpg_is_asked_once_for_a_file_by_any_number_of_threads(
    oracle, script, monkeypatch, home, caplog
):
    raw = oracle.encrypt(keys={"pgp": "$pgp"})
    monkeypatch.setenv(
        "SOPS_GPG_EXEC", str(script("gpg", f'echo "$@" >> {home}/log; exec gpg "$@"'))
    )
    monkeypatch.setenv("GNUPGHOME", str(oracle.folder / "gnupg"))
    decryptor = by_default()
    with caplog.at_level(logging.DEBUG), ThreadPoolExecutor(6) as pool:
        assert set(pool.map(lambda _: password(decryptor, raw), range(12))) == {CANARY}
    assert (home / "log").read_text().count("--decrypt") == 1
    assert caplog.text == ""


def test_someone_elses_pgp_key_is_named_with_the_home_that_lacks_it(oracle, tmp_path):
    raw = oracle.encrypt(
        keys={"pgp": "$pgp_stranger"}, env={"GNUPGHOME": str(oracle.folder / "gnupg2")}
    )
    oracle.key("pgp")
    assert oracle.decrypt(raw) is None
    message = error_of(oracle.decryptor(), raw)
    assert f"pgp {oracle.key('pgp_stranger')} (gpg has no unlocked secret key" in message
    assert str(oracle.folder / "gnupg") in message
    assert "is missing" in error_of(oracle.decryptor(gnupg_home=tmp_path / "absent"), raw)
    assert not (tmp_path / "absent").exists()


def test_a_missing_gpg_is_named(oracle, monkeypatch, tmp_path):
    raw = oracle.encrypt(keys={"pgp": "$pgp"})
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "install GnuPG" in error_of(oracle.decryptor(), raw)


@pytest.mark.parametrize(
    ("variable", "keys"), [("SOPS_GPG_EXEC", {"pgp": "$pgp"}), ("SOPS_AGE_KEY_CMD", None)]
)
def test_a_program_that_hangs_is_ended(oracle, script, monkeypatch, home, variable, keys):
    raw = oracle.encrypt(keys=keys)
    monkeypatch.setattr(process, "TIMEOUT_SECONDS", 1)
    monkeypatch.setenv(variable, str(script("hang", f"echo $$ > {home}/pid; exec sleep 600")))
    assert "timed out after 1 s" in error_of(by_default(), raw)
    eventually(lambda: not psutil.pid_exists(int((home / "pid").read_text())))


@pytest.mark.parametrize(
    ("generate", "forms"),
    [
        (ed25519.Ed25519PrivateKey.generate, ["OpenSSH", "PKCS8"]),
        (lambda: rsa.generate_private_key(65537, 2048), ["OpenSSH", "PKCS8", "TraditionalOpenSSL"]),
        (lambda: rsa.generate_private_key(65537, 4112), ["OpenSSH"]),
    ],
    ids=["ed25519", "RSA", "RSA above 4096 bits"],
)
def test_every_ssh_key_that_sops_takes_opens_a_file(oracle, raw, tmp_path, generate, forms):
    key, file = generate(), tmp_path / "key"
    public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
    its_file = oracle.encrypt(keys={"age": public})
    for form in forms:
        pem = key.private_bytes(Encoding.PEM, getattr(PrivateFormat, form), NoEncryption())
        file.write_bytes(b"# my key\n" + pem)
        env = {"SOPS_AGE_SSH_PRIVATE_KEY_FILE": str(file)}
        assert (
            CANARY.encode()
            in run("sops", "decrypt", oracle.save("db.yaml", its_file), env=env).stdout
        )
        assert password(Decryptor(KeySettings(age_files=[file])), its_file) == CANARY
        assert "(1 key)" in error_of(Decryptor(KeySettings(age_files=[file])), raw)
