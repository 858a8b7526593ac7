"""Each request of a mixed pass in turn fails, times out, loses its reply, or ends the process."""

import threading
from collections import Counter
from contextlib import closing
from copy import deepcopy
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from reconciler.cli.once import one_pass
from reconciler.cli.options import Options
from reconciler.config.load import find_config
from reconciler.definitions.catalog import CatalogLoader
from reconciler.report.document import to_json
from sandbox.client import decode, secret_path
from sandbox.process import eventually
from sandbox.proxy import Answer, FaultProxy, Forward, Hang, LoseReply
from tests.pruning.scenario import NEW, OLD, PREFIX, RECREATE, Scenario, owned_by, reference_to
from tests.support.project import Project

pytestmark = pytest.mark.timeout(600)  # Each test is some twenty-five cases.

THEIRS = {"theirs": "y"}
# Each Secret's data before the pass and after it. A consumer may see nothing else.
PLOT = {
    "anchor": (OLD, OLD),
    "source": (NEW, NEW),
    "created": (None, NEW),
    "updated": (OLD | {"dropped": "x"} | THEIRS, NEW | THEIRS),
    "recreated": (OLD, NEW),
    "deleted": (OLD, None),
    "fanned": (OLD, OLD),
    "copied": (OLD, NEW),
}
FINISHED = {name: after for name, (_, after) in PLOT.items()}


class Call(NamedTuple):
    """Identifies a request, since requests run concurrently in no fixed order."""

    method: str
    path: str
    dry_run: bool
    content_type: str
    repeat: int


class FaultRig:
    """A cluster that can be wound back to just before the mixed pass."""

    def __init__(self, project, proxy):
        self.scenario, self.proxy, self.cluster = Scenario(project), proxy, project.cluster
        self.namespace = project.namespace
        self.workload = f"/apis/apps/v1/namespaces/{self.namespace}/deployments/app"
        self._set_up(self.scenario)
        self.start = self.cluster.secrets(self.namespace)
        self.options = Options(worktree=project.repo, apply=True)
        self.direct = find_config(project.config)
        project.use(one=proxy)
        self.proxied = find_config(project.config)
        self.inject(set(), None, self.run)
        self.calls = sorted(self.seen)

    def _set_up(self, scenario):
        scenario.configure(copy_sources=["*/*/*"], restart_workloads=True)
        container = {"name": "app", "image": "app", "envFrom": [{"secretRef": {"name": "updated"}}]}
        pod = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [container]}}
        spec = {"selector": {"matchLabels": {"a": "b"}}, "template": pod}
        body = {"metadata": {"name": "app"}, "spec": spec}
        self.owner = self.cluster.create(self.workload.removesuffix("/app"), body)
        scenario.create("source", NEW)
        scenario.create("updated", PLOT["updated"][0], manager="co-owner")
        scenario.define("updated", OLD | {"dropped": "x"})
        scenario.define("recreated", immutable=True)
        scenario.define("copied")
        fan_out = {f"{PREFIX}namespaces": f"{self.namespace}*"}
        scenario.define("fanned", namespace=None, annotations=fan_out)
        scenario.abandon("deleted")
        scenario.define("created", NEW, metadata=owned_by(self.owner))
        scenario.define("updated", NEW, annotations={f"{PREFIX}restart": "true"})
        scenario.define("recreated", NEW, immutable=True, annotations=RECREATE)
        source = f"one/{self.namespace}/source"
        scenario.define("copied", None, annotations={f"{PREFIX}copy-from": source})

    def run(self, config=None, timeout=20):
        """In this process, and below the command line, which would add a git fetch to each case."""
        config = config or self.proxied
        settings = config.settings.model_copy(update={"request_timeout": timeout})
        report = one_pass(config, self.options, CatalogLoader(settings))
        assert "internal error" not in to_json(report)
        return report

    def inject(self, calls, fault, run, *, lasting=False):
        """One case: the pass with its fault, a rerun, and all that must hold of the two."""
        self._wind_back()
        generation = self.cluster.get(self.workload)["metadata"]["generation"]
        with self.cluster.watch(self.namespace) as watcher:
            self._arm(calls, fault, lasting)
            run()
            self.proxy.reset()
            between = self._contents()
            assert not self.run(self.direct).troubled, calls
        assert self._contents() == FINISHED, calls
        assert self.scenario.metadata("created")["ownerReferences"] == [reference_to(self.owner)], (
            calls
        )
        assert self.cluster.get(self.workload)["metadata"]["generation"] == generation + 1, calls
        for event in watcher.events:
            in_recreate = (event.name, event.type) == ("recreated", "DELETED")
            assert in_recreate or event.data in PLOT[event.name], (calls, event)
        if between["deleted"] is None:
            assert between["recreated"] == NEW, f"{calls}: a delete went ahead of the recreate"
            assert between["updated"] == FINISHED["updated"], f"{calls}: a delete went ahead"
        return between

    def _arm(self, calls, fault, lasting):
        counts, lock = Counter(), threading.Lock()
        self.seen = set()

        def rule(request):
            kind = (request.method, request.path, request.dry_run, request.headers["Content-Type"])
            with lock:
                this = Call(*kind, counts[kind])
                counts[kind] += 1
                self.seen.add(this)
            earlier = (Call(*kind, repeat) for repeat in range(this.repeat if lasting else 0))
            return fault if calls & {this, *earlier} else None

        self.proxy.rule = rule

    def _contents(self):
        secrets = self.cluster.secrets(self.namespace)
        return dict.fromkeys(PLOT) | {name: decode(it) for name, it in secrets.items()}

    def _wind_back(self):
        for name, secret in self.cluster.secrets(self.namespace).items():
            if secret != self.start.get(name):
                self.cluster.delete_secret(self.namespace, name)
        for name in self.start.keys() - self.cluster.secrets(self.namespace).keys():
            body = deepcopy(self.start[name])
            del body["metadata"]["resourceVersion"], body["metadata"]["uid"]
            managers = {"metadata": {"managedFields": body["metadata"]["managedFields"]}}
            self.cluster.create(secret_path(self.namespace), body)
            self.start[name] = self.cluster.patch(secret_path(self.namespace, name), managers)


@pytest.fixture(scope="module")
def rig(tmp_path_factory, cluster):
    folder = tmp_path_factory.mktemp("rig")
    with closing(Project(folder, cluster)) as project, FaultProxy(cluster) as proxy:
        yield FaultRig(project, proxy)


def is_the_recreates(call, method):
    return (call.method, call.dry_run) == (method, False) and call.path.endswith("/recreated")


def test_the_mixed_pass_has_every_kind_of_request(rig):
    def count(method, ending):
        return sum(it.method == method and it.path.endswith(ending) for it in rig.calls)

    assert count("GET", "/namespaces") == count("GET", "/source") == count("GET", "/app") == 1
    assert count("PATCH", "/created") == count("PATCH", "/copied") == count("PATCH", "/app") == 1
    assert count("PATCH", "/updated") == 3  # Taking the key, the data, and clearing the token.
    assert count("DELETE", "/recreated") == count("DELETE", "/deleted") == 2
    # The third is a dry run once the metadata is saved, which may have filled a quota.
    assert (count("POST", "/secrets"), count("PATCH", "/recreated")) == (1, 3)


@pytest.fixture
def _no_pause_between_tries(monkeypatch):
    monkeypatch.setattr("reconciler.cluster.throttle.random", SimpleNamespace(uniform=lambda *_: 0))


@pytest.mark.usefixtures("_no_pause_between_tries")
@pytest.mark.parametrize("fault", [Answer(500), LoseReply()], ids=["fails", "loses-its-reply"])
def test_the_same_pass_finishes_when_any_request_once(rig, fault):
    def run():
        assert not rig.run().troubled, calls

    # Reads and dry runs leave no trace, so one pass can have the first try of each go wrong.
    writes = [it for it in rig.calls if it.method != "GET" and not it.dry_run]
    for calls in [set(rig.calls) - set(writes), *({it} for it in writes)]:
        assert rig.inject(calls, fault, run) == FINISHED, calls
        assert calls <= rig.seen


@pytest.mark.usefixtures("_no_pause_between_tries")
def test_a_rerun_converges_when_any_one_request_keeps_failing(rig):
    for call in rig.calls:
        between = rig.inject({call}, Answer(503), rig.run, lasting=True)
        assert call in rig.seen
        assert between["recreated"] in ([OLD] if is_the_recreates(call, "PATCH") else [OLD, NEW])


def test_a_rerun_converges_when_any_one_request_times_out(rig):
    for call in rig.calls:
        # On a busy machine an earlier request can time out first. That is a case too.
        for timeout in (0.15, 1, 10):
            between = rig.inject({call}, Hang(), lambda timeout=timeout: rig.run(timeout=timeout))
            if call in rig.seen and between["recreated"]:
                break
        else:
            pytest.fail(f"{call} was never reached, or left the recreated Secret absent")


def test_a_rerun_converges_after_kill_9_at_any_request(rig):
    project, running = rig.scenario.project, []

    def run():
        running.append(project.spawn("--once", "--apply", "--worktree", project.repo))
        assert running[0].wait().exit_code == -9, call

    def kill():
        eventually(lambda: running)[0].process.kill()

    for call in rig.calls:
        running.clear()
        between = rig.inject({call}, Forward(after=kill), run)
        assert (between["recreated"] is None) == is_the_recreates(call, "DELETE"), call
