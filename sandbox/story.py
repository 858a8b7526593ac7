"""The example repo, two clusters, and the hand-made Secret that the story starts from."""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sandbox.process import Port
from sandbox.servers import ApiServer, running_clusters, write_kubeconfig
from sandbox.tools import CORE, SandboxError, ensure_tools

EXAMPLE = Path(__file__).resolve().parent.parent / "examples" / "repo"
NAMESPACES = ("app", "cert-manager")

_SETTINGS = """
source:
  url: ../origin.git  # Only what is pushed counts. `reconcile --watch` reads the files.
  interval: 2s

server:
  listen: {status}
"""


@dataclass(frozen=True)
class Story:
    """`repo` is a scratch checkout of the example. `reconcile` finds its config there."""

    repo: Path
    cluster1: ApiServer
    cluster2: ApiServer
    status_url: str  # Where a daemon will listen.
    others: tuple[ApiServer, ...] = ()  # Further servers, which the example does not use.

    @property
    def programs(self) -> str:
        """What goes in front of PATH: `reconcile`, and the pinned kubectl and sops."""
        return os.pathsep.join([str(Path(sys.executable).parent), str(ensure_tools(CORE))])

    @property
    def variables(self) -> dict[str, str]:
        """What points kubectl, sops and reconcile at the sandbox."""
        return {
            "KUBECONFIG": str(self.repo / "kubeconfig"),
            "KUBECACHEDIR": str(self.repo.parent / "kubectl-cache"),
            "RECONCILE_CONFIG": str(self.repo / "reconciler.yaml"),
            "SOPS_AGE_KEY_FILE": str(self.repo / "public-example-key.txt"),
            "SOPS_DISABLE_VERSION_CHECK": "1",
        }

    @property
    def environment(self) -> dict[str, str]:
        """For commands that run in `repo`. The user's git and sops settings are left out."""
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("GIT_", "SOPS_"))}
        path = os.pathsep.join([self.programs, *os.get_exec_path()])
        git = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        return kept | self.variables | git | {"PATH": path, "AWS_EC2_METADATA_DISABLED": "true"}

    def run(self, *command: str) -> None:
        subprocess.run(command, cwd=self.repo, env=self.environment, check=True, timeout=120)

    def git(self, *args: str) -> None:
        self.run("git", *args)

    def push(self, message: str) -> None:
        self.git("add", "--all")
        self.git("commit", "--quiet", "--message", message)
        self.git("push", "--quiet", "--set-upstream", "origin", "main")


def interrupt_on_stop() -> None:
    """The first signal to stop raises KeyboardInterrupt."""

    def on_stop(handler: object) -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, handler)

    def interrupt(*_: object) -> None:
        on_stop(signal.SIG_IGN)  # make repeats the signal, which must not break off the clean-up.
        raise KeyboardInterrupt

    on_stop(interrupt)


@contextmanager
def running_story(parent: Path, *others: str, **options: bool) -> Iterator[Story]:
    """Sets it up in `parent`/.sandbox, and removes that afterwards. `options` are ApiServer's."""
    with (
        _scratch(parent.absolute() / ".sandbox") as folder,
        running_clusters("cluster1", "cluster2", *others, parent=folder, **options) as started,
        Port() as status,
    ):
        servers = started[:2]
        story = Story(folder / "repo", *servers, f"http://{status.address}", (*started[2:],))
        shutil.copytree(EXAMPLE, story.repo)
        with (story.repo / "reconciler.yaml").open("a") as config:
            config.write(_SETTINGS.format(status=status.address))
        contexts = {server.name: (server.endpoint, {"token": server.token}) for server in servers}
        write_kubeconfig(story.repo / "kubeconfig", contexts)

        story.git("init", "--quiet", "--initial-branch=main")
        story.git("config", "user.name", "Sandbox")
        story.git("config", "user.email", "sandbox@example.com")
        story.git("config", "commit.gpgsign", "false")
        story.git("init", "--quiet", "--initial-branch=main", "--bare", "../origin.git")
        story.git("remote", "add", "origin", "../origin.git")
        story.push("Define the secrets")

        for server in servers:
            for namespace in NAMESPACES:
                server.create_namespace(namespace)
        by_hand = {"api-token": "example-token-pasted-by-hand", "token": "example-stray-token"}
        story.cluster1.create_secret(
            "cert-manager", "cert-manager-cloudflare", by_hand, manager="kubectl-create"
        )
        yield story


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    """Clears away what a killed sandbox left, but never a running one's files."""
    lock = os.open(folder.parent, os.O_RDONLY)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SandboxError(f"a sandbox is already running in {folder}; stop it first") from None
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(mode=0o700)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    finally:
        os.close(lock)
