"""Fetches the real programs from the conda-forge channel into the user's cache.

`python -m sandbox.tools` prints the folder to put on PATH.
"""

import argparse
import asyncio
import fcntl
import hashlib
import os
import shutil
import sys
from pathlib import Path

CACHE_VARIABLE = "SECRET_RECONCILER_TOOLS"
KUBERNETES_VARIABLE = "SECRET_RECONCILER_KUBERNETES"  # Another version of the servers, as 1.25.3.

# Each package, and the programs of it that we expose. Their dependencies bring git, perl and
# openssl along, which must not shadow the machine's own.
Pins = dict[str, tuple[str, ...]]
_SERVERS = ("kube-apiserver", "kube-controller-manager")
CORE: Pins = {
    "kubernetes-server==1.34.3": _SERVERS,
    "kubernetes-client==1.34.3": ("kubectl",),
    "etcd==3.4.16": ("etcd",),
    "go-sops==3.13.1": ("sops",),
    "age==1.3.1": ("age", "age-keygen"),
    "kubernetes-helm==4.2.0": ("helm",),
}
TEST: Pins = CORE | {
    "gnupg==2.5.18": ("gpg", "gpgv", "gpgconf", "gpg-agent", "gpg-connect-agent"),
    "kustomize==5.8.1": ("kustomize",),
    "flux==2.8.8": ("flux",),
    "gitea==1.25.5": ("gitea",),
    "vault==2.0.1": ("vault",),
    "openssh==10.5p1": ("ssh", "sshd", "ssh-keygen", "ssh-keyscan", "ssh-agent", "ssh-add"),
    "actionlint==1.7.12": ("actionlint",),
    "prometheus==2.34.0": ("prometheus",),
    "procps-ng==4.0.6": ("ps", "pgrep"),
}


class SandboxError(Exception):
    """A tool could not be fetched, or a server could not be started."""


def cache_folder() -> Path:
    if chosen := os.environ.get(CACHE_VARIABLE):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "secret-reconciler"


def ensure_tools(pins: Pins = TEST) -> Path:
    """Returns a folder with the pinned programs, fetching them if need be.

    The test set, once fetched, also stands in for the core set.
    """
    for programs in (_home(TEST | pins) / "bin", _home(pins) / "bin"):
        if programs.is_dir():
            return programs
    cache = cache_folder()
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not programs.is_dir():
            _install(pins, programs.parent, cache / "packages")
    return programs


def kubernetes_servers() -> Path:
    """The folder of kube-apiserver and kube-controller-manager, in the version to test against."""
    if version := os.environ.get(KUBERNETES_VARIABLE):
        return ensure_tools({f"kubernetes-server=={version}": _SERVERS})
    return ensure_tools(CORE)


def _home(pins: Pins) -> Path:
    return cache_folder() / hashlib.sha256(repr(sorted(pins.items())).encode()).hexdigest()[:12]


def _install(pins: Pins, home: Path, packages: Path) -> None:
    """`bin` appears last and in one step, so an interrupted install is simply done again."""
    shutil.rmtree(home, ignore_errors=True)
    prefix, links = home / "prefix", home / "links"
    names = ", ".join(pin.replace("==", " ") for pin in pins)
    print(f"Fetching from conda-forge into {home}, once: {names}", file=sys.stderr)
    try:
        asyncio.run(_fetch(list(pins), prefix, packages))
    except Exception as error:  # py-rattler's errors share no base class.
        raise SandboxError(f"cannot fetch the tools from conda-forge: {error}") from None
    links.mkdir()
    for pin, programs in pins.items():
        for name in programs:
            found = shutil.which(name, path=f"{prefix}/bin{os.pathsep}{prefix}/sbin")
            if not found:
                raise SandboxError(f"the package {pin} has no program {name}")
            (links / name).symlink_to(found)
    links.rename(home / "bin")


async def _fetch(specs: list[str], prefix: Path, packages: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=packages / "index", show_progress=True),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    megabytes = sum(record.size or 0 for record in records) >> 20
    print(f"Installing {len(records)} packages ({megabytes} MiB)", file=sys.stderr)
    await rattler.install(records, prefix, cache_dir=packages, execute_link_scripts=False)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m sandbox.tools", description=__doc__)
    parser.add_argument("--core", action="store_true", help="only what the demo needs")
    parser.add_argument("--python", metavar="VERSION", help="only this Python, such as 3.14.8")
    options = parser.parse_args()
    try:
        if options.python:
            print(ensure_tools({f"python=={options.python}": ("python3",)}))
        else:
            print(ensure_tools(CORE if options.core else TEST))
            kubernetes_servers()
    except SandboxError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
