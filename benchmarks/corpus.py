"""Repos of five-key Secrets, one to a file.

Ten thousand runs of `sops encrypt` would take minutes, so the files are sealed here. The real sops
decrypts them whenever a peer is measured, which shows that they are ordinary.
"""

import base64
import hashlib
import os
import subprocess
import textwrap
import time
from pathlib import Path

import pyrage
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_MODIFIED = "2026-01-01T00:00:00Z"


def name_of(number):
    return f"secret-{number:05d}"


def fresh_data():
    return {f"key-{number}": os.urandom(16).hex() for number in range(5)}


class Corpus:
    """A git repo whose Secrets name no namespace, so that each run can choose its own."""

    def __init__(
        self, folder: Path, size: int, annotations=None, files_per_folder=100, other_recipients=()
    ) -> None:
        self.size, self.repo, self.key_file = size, folder / "repo", folder / "age.key"
        self.repo.mkdir(parents=True)
        self._annotations = annotations or {}
        self._files_per_folder = files_per_folder
        self._identity = pyrage.x25519.Identity.generate()
        self.recipient = self._identity.to_public()
        self._recipients = [self.recipient, *other_recipients]
        self.key_file.write_text(f"{self._identity}\n")
        self._git("init", "--quiet", "--initial-branch=main")
        self.files = [self._write(number) for number in range(size)]
        self._git("add", "--all")
        self._git("commit", "--quiet", "--message=Add Secrets")
        self._git("gc", "--quiet")

    def rotate(self, number=0):
        """Commits new values for one Secret."""
        self._git("commit", "--quiet", "--message=Rotate", "--", self._write(number))

    def rotate_each(self, numbers):
        """As `rotate` for each number, in one run of git."""
        stream = ["reset refs/heads/main\nfrom refs/heads/main^0\n"]
        for number in numbers:
            file = self._write(number)
            text = file.read_text()
            stream.append(
                f"commit refs/heads/main\ncommitter Dev <d@example.com> {int(time.time())} +0000\n"
                f"data 6\nRotate\nM 100644 inline {file.relative_to(self.repo)}\n"
                f"data {len(text)}\n{text}\n"
            )
        self._git("fast-import", "--quiet", given="".join(stream).encode())
        self._git("reset", "--quiet")

    def add(self, texts):
        """Commits other files beside the Secrets."""
        for file, text in texts.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        self._git("add", "--all")
        self._git("commit", "--quiet", "--message=Add files")
        self._git("gc", "--quiet")

    def _git(self, *arguments, given=None):
        subprocess.run(["git", "-C", self.repo, *arguments], input=given, check=True, timeout=300)

    def _write(self, number):
        file = self.repo / f"team-{number // self._files_per_folder:03d}/{name_of(number)}.yaml"
        file.parent.mkdir(exist_ok=True)
        file.write_text(self._sealed(name_of(number), fresh_data()))
        return file

    def _sealed(self, name, data):
        key = os.urandom(32)
        leaves = ["v1", "Secret", name, *self._annotations.values(), "Opaque", *data.values()]
        mac = hashlib.sha512("".join(leaves).encode()).hexdigest().upper()
        annotations = [f'        {label}: "{text}"' for label, text in self._annotations.items()]
        lines = [
            *("apiVersion: v1", "kind: Secret", "metadata:", f"    name: {name}"),
            *(["    annotations:", *annotations] if annotations else []),
            *("type: Opaque", "stringData:"),
            *(f"    {it}: {_encrypt(key, data[it], f'stringData:{it}:')}" for it in data),
            *("sops:", "    age:", *(_age_entry(key, it) for it in self._recipients)),
            f'    lastmodified: "{_MODIFIED}"',
            f"    mac: {_encrypt(key, mac, _MODIFIED)}",
            "    encrypted_regex: ^(data|stringData)$",
            "    version: 3.13.1\n",
        ]
        return "\n".join(lines)


def _age_entry(key, recipient):
    wrapped = pyrage.encrypt(key, [recipient], armored=True).decode().strip()
    return (
        f"        - recipient: {recipient}\n          enc: |\n{textwrap.indent(wrapped, ' ' * 12)}"
    )


def _encrypt(key, text, context):
    nonce = os.urandom(32)
    sealed = AESGCM(key).encrypt(nonce, text.encode(), context.encode())
    data, iv, tag = (base64.b64encode(it).decode() for it in (sealed[:-16], nonce, sealed[-16:]))
    return f"ENC[AES256_GCM,data:{data},iv:{iv},tag:{tag},type:str]"
