"""Builds and runs the Dockerfile with buildah, for machines with no container engine or registry.

The base is a stand-in: a minimal Debian with its own Python, made by debootstrap. A container is
a chroot, which shares the machine's network and processes. `make image-test` uses this.
"""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from sandbox.process import Service
from sandbox.tools import SandboxError, cache_folder

ROOT = Path(__file__).resolve().parent.parent

_SUITE = "bookworm"
_STAND_IN, _IMAGE = "stand-in", "secret-reconciler"
_PACKAGE_SETTINGS = ("PIP_INDEX_URL", "PIP_DEFAULT_TIMEOUT", "PIP_TRUSTED_HOST")


def _run(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=1200)
    if done.returncode:
        said = (done.stdout + done.stderr).splitlines()[-30:]
        raise SandboxError(os.linesep.join([f"{command[0]} failed. Its output ends:", *said]))
    return done.stdout.strip()


def _debian() -> Path:
    """Made once. It gets its name last, so an interrupted one is simply made again."""
    folder = cache_folder() / f"debian-{_SUITE}"
    if not folder.is_dir():
        partial = folder.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        packages = "--include=python3,python3-venv,ca-certificates"
        _run("debootstrap", "--variant=minbase", packages, _SUITE, partial)
        for archive in (partial / "var/cache/apt/archives").glob("*.deb"):
            archive.unlink()
        partial.rename(folder)
    return folder


class Image:
    """Its layers and containers live in `folder`, apart from the machine's own."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        places = (f"--root={folder / 'storage'}", f"--runroot={folder / 'run'}")
        self._buildah = ("buildah", "--storage-driver=vfs", *places)

    def build(self) -> None:
        self._make_stand_in()
        bases = (f"--build-arg={name}={_STAND_IN}" for name in ("BUILD_IMAGE", "BASE_IMAGE"))
        options = ("--isolation=chroot", "--pull-never", f"--tag={_IMAGE}")
        self.commit = _run("git", "-C", ROOT, "rev-parse", "HEAD")
        _run(*self._buildah, "build", *options, *bases, f"--build-arg=COMMIT={self.commit}", ROOT)
        described = json.loads(_run(*self._buildah, "inspect", "--type=image", _IMAGE))
        self.config = described["OCIv1"]["config"]
        self._container = _run(*self._buildah, "from", "--pull-never", _IMAGE)
        self.root = Path(_run(*self._buildah, "mount", self._container))

    def run(self, *command: object, **options: object) -> str:
        """The output of a command that succeeds. `options` are those of `start`."""
        return _run(*self._in_container(command, **options))

    def start(self, arguments: Sequence[str], log: Path, **options: object) -> Service:
        """Runs the entry point, with any `user`, `env`, and `volumes` by their inner paths."""
        return Service(self._in_container([*self.config["Entrypoint"], *arguments], **options), log)

    def _in_container(
        self,
        command: Sequence[object],
        user: str | None = None,
        env: Mapping[str, object] | None = None,
        volumes: Mapping[str, object] | None = None,
    ) -> list[object]:
        options = [
            *([f"--user={user}"] if user else []),
            *(f"--env={name}={value}" for name, value in (env or {}).items()),
            *(f"--volume={outer}:{inner}" for inner, outer in (volumes or {}).items()),
        ]
        confined = ("--isolation=chroot", "--cap-drop=all")
        return [*self._buildah, "run", *confined, *options, self._container, "--", *command]

    def _make_stand_in(self) -> None:
        """It carries this machine's package settings, so that the Dockerfile needs none."""
        container = _run(*self._buildah, "from", "scratch")
        _run(*self._buildah, "add", "--quiet", container, _debian(), "/")
        settings = {name: os.environ[name] for name in _PACKAGE_SETTINGS if name in os.environ}
        if authorities := os.environ.get("PIP_CERT") or os.environ.get("SSL_CERT_FILE"):
            _run(*self._buildah, "copy", container, authorities, "/etc/machine-ca.pem")
            settings |= dict.fromkeys(("PIP_CERT", "SSL_CERT_FILE"), "/etc/machine-ca.pem")
        settings["PATH"] = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        _run(*self._buildah, "config", *(f"--env={k}={v}" for k, v in settings.items()), container)
        _run(*self._buildah, "commit", "--quiet", "--rm", container, _STAND_IN)


@contextmanager
def built_image() -> Iterator[Image]:
    if os.geteuid() or not all(map(shutil.which, ("buildah", "debootstrap"))):
        raise SandboxError("the image test needs root, and the packages buildah and debootstrap")
    with tempfile.TemporaryDirectory(prefix="image-") as folder:
        Path(folder).chmod(0o755)
        image = Image(Path(folder))
        image.build()
        yield image
