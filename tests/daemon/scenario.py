"""A project that is set up for a daemon, with short words for what these tests do most."""

import os
import threading

from sandbox.process import eventually
from sandbox.proxy import Forward
from tests.support.daemon import Daemon, configure_daemon


class Scenario:
    """At first git defines one Secret, `db`, whose password is "one"."""

    def __init__(self, project):
        self.project, self.cluster, self.namespace = project, project.cluster, project.namespace
        self.daemon = None
        configure_daemon(project)
        self.define("one")

    def define(self, password, name="db", **fields):
        manifest = self.project.secret(name, {"password": password}, **fields)
        self.project.write(f"{name}.yaml", manifest)

    def launch(self, *args, env=None):
        self.daemon = Daemon(self.project, *args, env=env)
        return self.daemon

    def start(self, *args, env=None):
        """A daemon with --apply that has had its first pass."""
        self.launch("--apply", *args, env=env).settle()
        return self.daemon

    def push(self, password, name="db", **fields):
        self.define(password, name, **fields)
        return self.daemon.push()

    def edit(self, password="by hand", name="db", **more):
        return self.cluster.edit_secret(self.namespace, name, {"password": password}, **more)

    def annotate(self, annotation, value, name="db"):
        annotations = {f"secret-reconciler/{annotation}": value}
        self.cluster.edit_secret(self.namespace, name, annotations=annotations)

    def password(self, name="db", on=None, namespace=None):
        data = (on or self.cluster).data(namespace or self.namespace, name)
        return data and data.get("password")

    def await_password(self, password, name="db", **where):
        eventually(lambda: self.password(name, **where) == password, what=f"{name}: {password}")

    def await_change(self, name="db", **facts):
        """Waits until /status says this of a Secret, and returns its entry."""

        def found():
            change = self.daemon.status().change(name)
            assert facts.items() <= change.items(), change
            return change

        return eventually(found, what=f"{name} to have {facts}")

    def await_state(self, state, cluster="one"):
        def found():
            entry = self.daemon.status().cluster(cluster)
            assert entry["state"] == state, entry
            return entry

        return eventually(found, what=f"{cluster} to be {state}")

    def problems(self):
        return " ".join(it["message"] for it in self.daemon.status().report["problems"])

    def await_problem(self, text):
        eventually(lambda: text in self.problems(), what=f"the problem {text!r}")

    def await_log(self, message, times=1, **facts):
        eventually(lambda: len(self.daemon.logs(message, **facts)) >= times, what=message)
        return self.daemon.logs(message, **facts)[-1]

    def events(self, reason=None):
        found = self.cluster.list(f"/api/v1/namespaces/{self.namespace}/events")
        return [event for event in found if reason in (None, event["reason"])]


class Gate:
    """Holds the next request of one method. A `with` block runs while it is held."""

    def __init__(self, proxy, method):
        self._arrived, self.opened = threading.Event(), threading.Event()
        proxy.on(Forward(before=self._hold), method=method)

    def __enter__(self):
        assert self._arrived.wait(60)

    def __exit__(self, *_):
        self.opened.set()

    def _hold(self):
        self._arrived.set()
        self.opened.wait(60)


def swap_in(path, content):
    """Replaces a file in one step."""
    draft = path.with_name("draft")
    draft.write_text(content)
    draft.replace(path)


def swap_in_fifo(path):
    """Whoever opens the file from now on blocks."""
    os.mkfifo(path.with_name("fifo"))
    path.with_name("fifo").replace(path)


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path
