"""A project that may delete, with short ways to define Secrets and to run printed commands."""

import json
import os
import shlex
import subprocess

import yaml

from sandbox.client import decode

PREFIX = "secret-reconciler/"
OWNER, RECORD = f"{PREFIX}owner", f"{PREFIX}record"
PROTECT, SUSPEND, APPROVE = (PREFIX + word for word in ("protect", "suspend", "approve"))
RECREATE = {f"{PREFIX}recreate": "true"}
OLD, NEW = {"key": "old"}, {"key": "new"}


class Scenario:
    """Git always defines `anchor`, since a cluster with nothing defined holds its deletions.

    Values are written in clear, which is quicker and is all one to the planner.
    """

    def __init__(self, project):
        self.project, self.cluster, self.namespace = project, project.cluster, project.namespace
        self.apply, self.preview, self.configure = project.apply, project.preview, project.configure
        self.configure(prune={"secrets": "delete"}, allow_plaintext=True)
        self.define("anchor")

    def define(self, name, data=OLD, folder=".", **fields):
        manifest = self.project.secret(name, data, **fields)
        self.project.write_plain(f"{folder}/{name}.yaml", yaml.safe_dump(manifest))

    def drop(self, *names, folder="."):
        for name in names:
            self.project.remove(f"{folder}/{name}.yaml")

    def settle(self, *args):
        """An apply in which nothing may go wrong."""
        result = self.apply(*args)
        assert result.exit_code == 0, result
        return result

    def abandon(self, *names, **fields):
        """Leaves Secrets on the cluster that are ours, and that git no longer defines."""
        for name in names:
            self.define(name, **fields)
        self.settle()
        self.drop(*names)

    def data(self, name):
        return self.cluster.data(self.namespace, name)

    def live(self, name):
        return self.cluster.secret(self.namespace, name)

    def metadata(self, name):
        return self.live(name)["metadata"]

    def record(self, name):
        return json.loads(self.metadata(name)["annotations"][RECORD])

    def names(self, cluster=None):
        return set((cluster or self.cluster).secrets(self.namespace)) - {"anchor"}

    def contents(self, cluster=None):
        secrets = (cluster or self.cluster).secrets(self.namespace)
        return {name: decode(secret) for name, secret in secrets.items() if name != "anchor"}

    def create(self, name, data=OLD, **fields):
        return self.cluster.create_secret(self.namespace, name, data, **fields)

    def edit(self, name, data=None, **metadata):
        return self.cluster.edit_secret(self.namespace, name, data, **metadata)

    def held(self, name, hold, reason, *args):
        """Applies, sees that the Secret is held and untouched, and returns its commands."""
        before = self.live(name)
        result = self.apply(*args)
        change = result.change(name, "one", self.namespace)
        assert (result.exit_code, change["action"], change["hold"]) == (1, "held", hold), result
        assert reason in change["reason"]
        assert change["remedy"]
        assert self.live(name) == before
        return change.get("commands", [])

    def run(self, command, kubeconfig=None):
        """Runs a command just as a report has printed it."""
        program, *args = shlex.split(command)
        if program == "reconcile":
            return self.project.run(*args)
        env = os.environ | {"KUBECONFIG": str(kubeconfig or self.cluster.kubeconfig)}
        done = subprocess.run([program, *args], env=env, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        return done


def every_allow():
    holds = "lost-layer other-owner wrong-cluster stale-source immutable foreign-keys"
    holds += " deletion-limit incomplete still-needed"
    return [word for hold in holds.split() for word in ("--allow", hold)]


def owned_by(*owners, **flags):
    """`metadata` that names the owners, given as objects, without their UIDs."""
    references = [
        {"apiVersion": it["apiVersion"], "kind": it["kind"], "name": it["metadata"]["name"]} | flags
        for it in owners
    ]
    return {"ownerReferences": references}


def reference_to(owner, **flags):
    return owned_by(owner, uid=owner["metadata"]["uid"], **flags)["ownerReferences"][0]
