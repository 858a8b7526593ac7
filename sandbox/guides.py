"""The shell in which a reader follows docs/guides. `guides.sh` has each guide's starting point."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from shlex import quote

from sandbox.servers import ApiServer, write_kubeconfig
from sandbox.tools import CORE, ensure_tools

_HERE = Path(__file__).resolve().parent
_NAMESPACES = ("shop", "billing")
_GIT_CONFIG = """\
[user]
name = Alice
email = alice@example.com
[init]
defaultBranch = main
[push]
autoSetupRemote = true
[maintenance]
auto = false
"""


def write_guides_script(folder: Path, clusters: Mapping[str, ApiServer], status: str) -> Path:
    """Returns a script for bash to source. It keeps git, sops and helm off the user's own files.

    `clusters` has the contexts dev, staging and prod. `status` is an address for the daemon.
    """
    for server in clusters.values():
        for namespace in _NAMESPACES:
            server.create_namespace(namespace)
    contexts = {name: (it.endpoint, {"token": it.token}) for name, it in clusters.items()}
    (folder / "gitconfig").write_text(_GIT_CONFIG)
    variables = {
        "GUIDES": folder / "guides",
        "GUIDES_STATUS": status,
        "SECRET_RECONCILER": _HERE.parent,
        "KUBECONFIG": write_kubeconfig(folder / "kubeconfig", contexts),
        "KUBECACHEDIR": folder / "kubectl-cache",
        "GIT_CONFIG_GLOBAL": folder / "gitconfig",
        "GIT_CONFIG_NOSYSTEM": "1",
        "HOME": folder / "guides",
        "XDG_CONFIG_HOME": folder / "guides/.config",
        "XDG_CACHE_HOME": folder / "cache",
        "SOPS_DISABLE_VERSION_CHECK": "1",
    }
    programs = os.pathsep.join([str(Path(sys.executable).parent), str(ensure_tools(CORE))])
    lines = [
        "unset RECONCILE_CONFIG GNUPGHOME ${!XDG_@} ${!SOPS_@} ${!GIT_@} ${!HELM_@}",
        f'export PATH={quote(programs)}:"$PATH"',
        *(f"export {name}={quote(str(value))}" for name, value in variables.items()),
        f"source {quote(str(_HERE / 'guides.sh'))}",
    ]
    script = folder / "guides.sh"
    script.write_text("\n".join(lines) + "\n")
    return script
