"""`source.verify`: who signed a commit.

ssh-keygen and gpg are asked directly. `git verify-commit` would obey the user's git config, and
would judge an SSH key's expiry by a date that the committer chooses.
"""

import re
import tempfile
from contextlib import ExitStack, suppress

from reconciler.config.source import VerifySettings
from reconciler.model.errors import SourceError
from reconciler.source.credentials import private_file, read_lines, read_setting, user_entry
from reconciler.source.listing import algorithm_of
from reconciler.source.objects import Objects
from reconciler.source.process import CommandFailed, Runner

_SSH_FIELD = "source.verify.allowed_signers_file"
_PGP_FIELD = "source.verify.pgp_keyring_file"
_SIGNATURE_HEADER = re.compile(rb"^(gpgsig(?:-sha256)?) (.*\n(?: .*\n)*)", re.MULTILINE)
_PGP_REFUSALS = {
    "REVKEYSIG": "its PGP key is revoked",
    "EXPKEYSIG": "its PGP key has expired",
    "EXPSIG": "its PGP signature has expired",
    "BADSIG": "its signature does not match its content",
    "NO_PUBKEY": f"its PGP key is not in {_PGP_FIELD}",
}


class Untrusted(SourceError):
    """A commit lacks an accepted signature."""


class Verifier:
    def __init__(self, settings: VerifySettings) -> None:
        self._settings = settings
        self._accepted: tuple[str, bytes, bytes] | None = None

    def check(self, objects: Objects, commit: str) -> None:
        """Raises `Untrusted` unless a listed key signed `commit`. Rereads the key files."""
        ssh_file, pgp_file = self._settings.allowed_signers_file, self._settings.pgp_keyring_file
        signers = read_lines(ssh_file, _SSH_FIELD) if ssh_file else b""
        keyring = read_setting(pgp_file, _PGP_FIELD) if pgp_file else b""
        if self._accepted == (commit, signers, keyring):
            return
        signature, signed = _split(objects.git("cat-file", "commit", commit), commit)
        refusal: str | None
        if not signature:
            refusal = "it is not signed"
        elif signature.startswith(b"-----BEGIN SSH SIGNATURE-----"):
            refusal = _ssh_refusal(objects.runner, signers, signature, signed)
        elif signature.startswith(b"-----BEGIN PGP SIGNATURE-----"):
            refusal = _pgp_refusal(objects.runner, keyring, signature, signed)
        else:
            refusal = "its signature is neither SSH nor PGP"
        if refusal:
            raise Untrusted(
                f"commit {commit} is not trusted: {refusal}; "
                "push a commit that is signed with a key from source.verify"
            )
        self._accepted = (commit, signers, keyring)


def _split(raw: bytes, commit: str) -> tuple[bytes, bytes]:
    """A commit's signature, and the bytes that it signs."""
    end = raw.find(b"\n\n") + 1
    headers, message = raw[:end], raw[end:]
    wanted = b"gpgsig" if algorithm_of(commit) == "sha1" else b"gpgsig-sha256"
    signature = b"".join(
        text for name, text in _SIGNATURE_HEADER.findall(headers) if name == wanted
    )
    return signature.replace(b"\n ", b"\n"), _SIGNATURE_HEADER.sub(b"", headers) + message


def _ssh_refusal(runner: Runner, signers: bytes, signature: bytes, signed: bytes) -> str | None:
    if not signers:
        return f"it has an SSH signature, and {_SSH_FIELD} is not set"
    with ExitStack() as files:
        env = user_entry(files)
        paths = ["-f", files.enter_context(private_file(signers))]
        paths += ["-s", files.enter_context(private_file(signature))]
        try:
            principals = runner.run(["ssh-keygen", "-Y", "find-principals", *paths], env=env)
        except CommandFailed as error:
            if "No principal matched" not in error.stderr:
                return str(error)
            return f"its SSH key is not in {_SSH_FIELD}, or has expired"
        for principal in principals.decode(errors="replace").splitlines():
            with suppress(CommandFailed):
                verify = ["ssh-keygen", "-Y", "verify", "-n", "git", "-I", principal, *paths]
                runner.run(verify, signed, env)
                return None
    return "its signature does not match its content, or its SSH key may not sign commits"


def _pgp_refusal(runner: Runner, keyring: bytes, signature: bytes, signed: bytes) -> str | None:
    if not keyring:
        return f"it has a PGP signature, and {_PGP_FIELD} is not set"
    with tempfile.TemporaryDirectory() as home, private_file(signature) as signature_file:
        gpg = ["gpg", "--homedir", home, "--batch", "--no-options", "--no-autostart"]
        gpg += ["--trust-model=always", "--no-auto-key-retrieve", "--no-auto-key-import"]
        # One unusable key fails the import, though the others are taken.
        with suppress(CommandFailed):
            runner.run([*gpg, "--import"], keyring)
        output = bytearray()
        succeeded = False
        with suppress(CommandFailed):
            verify = [*gpg, "--status-fd=1", "--verify", signature_file, "-"]
            for chunk in runner.stream(verify, signed):
                output += chunk
            succeeded = True
    words = re.findall(r"(?m)^\[GNUPG:\] (\w+)", output.decode(errors="replace"))
    for word, refusal in _PGP_REFUSALS.items():
        if word in words:
            return refusal
    if succeeded and words.count("GOODSIG") == words.count("VALIDSIG") == 1:
        return None
    return "its PGP signature cannot be verified"
