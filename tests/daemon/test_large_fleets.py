"""What clusters share so that a large fleet stays cheap, and that sharing hides nothing."""

import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from reconciler.config.load import load_config
from reconciler.daemon.controller import fleet_state
from reconciler.daemon.server.status import StatusApp
from reconciler.daemon.status.publisher import StatusPublisher
from reconciler.definitions.catalog import Catalog, CatalogLoader
from reconciler.definitions.compose import Composer
from reconciler.definitions.name_index import clusters_that_may_define
from reconciler.engine.context import ReconcileContext, ReconcileOptions
from reconciler.engine.fleet import Cluster, Fleet
from reconciler.engine.fleet_state import ClusterProgress
from reconciler.model.change import Action, Change
from reconciler.model.errors import Problem
from reconciler.model.identity import SecretId
from reconciler.model.report import ClusterReport, ClusterState, Report
from reconciler.model.target import Target
from reconciler.model.wanted import Desired
from reconciler.report.document import cluster_to_document, to_document
from reconciler.source.worktree import read_worktree
from tests.definitions.repos import new_loader, secret, snapshot
from tests.follow.repos import flux_object, follow_flux, write


def test_a_fleet_wide_deletion_reads_each_clusters_layers_only_a_few_times(monkeypatch):
    names = [f"c{number}" for number in range(100)]
    moved = secret("db", {"password": "p"}, steer={"clusters": "name=c70"})
    catalog = new_loader().catalog(snapshot({"db.yaml": [moved]}))
    fleet = Fleet({it: Cluster(Target(it), None, state=ClusterState.PAUSED) for it in names})
    context = ReconcileContext(catalog, fleet, ReconcileOptions(), None)
    reads, layers_for = Counter(), Catalog.layers_for
    monkeypatch.setattr(
        Catalog, "layers_for", lambda self, it: reads.update([it.name]) or layers_for(self, it)
    )
    others = fleet_state.LiveFleetState(lambda _: None)
    nothing = ClusterProgress(catalog, Desired({}, frozenset()), {})
    for name in names[:70]:
        view = others.view(name, nothing, ["db", "gone"], context)
        assert [(it.place, it.confirmed) for it in view.presences["db"]] == [("c70", False)]
        assert view.presences["gone"] == []
    assert 0 < reads["c99"] < 20


def test_a_cluster_that_joins_may_be_where_a_secret_moves_to():
    moved = secret("db", {"password": "p"}, steer={"clusters": "env=prod"})
    catalog = new_loader().catalog(snapshot({"db.yaml": [moved]}))
    targets = {"old": Target("old")}
    assert clusters_that_may_define(catalog, targets, "db") == set()
    targets = targets | {"new": Target("new", {"env": "prod"})}
    assert clusters_that_may_define(catalog, targets, "db") == {"new"}


def named_by_a_live_variable(project):
    write(project, "apps/a/template.yaml", project.secret("${NAME}", {"password": "${VALUE}"}))
    post_build = {"substituteFrom": [{"kind": "Secret", "name": "vars"}]}
    follow_flux(project, flux_object("a", postBuild=post_build))
    settings = load_config(project.config).settings
    return CatalogLoader(settings).catalog(read_worktree(project.repo, settings.source))


def test_a_cluster_that_hangs_on_a_live_variable_delays_no_other_clusters_deletion(project):
    catalog, targets = named_by_a_live_variable(project), {"silent": Target("silent")}
    asked, answered = threading.Event(), threading.Event()

    def hang(_):
        asked.set()
        answered.wait()
        return {"NAME": "other", "VALUE": "v"}

    with ThreadPoolExecutor(2) as pool:
        try:
            pool.submit(catalog.layers_for, targets["silent"], hang)
            assert asked.wait(60)
            asking = pool.submit(clusters_that_may_define, catalog, targets, "db")
            assert asking.result(60) == {"silent"}
        finally:
            answered.set()
    assert clusters_that_may_define(catalog, targets, "db") == set()


def test_a_live_variable_may_move_a_secret_without_a_commit(project):
    catalog = named_by_a_live_variable(project)
    targets = {it: Target(it) for it in ("one", "two")}

    def after_naming(cluster, name):
        catalog.layers_for(targets[cluster], lambda _: {"NAME": name, "VALUE": "v"})
        return clusters_that_may_define(catalog, targets, "db")

    after_naming("one", "other")
    assert after_naming("two", "other") == set()
    assert after_naming("two", "db") == {"two"}
    assert after_naming("one", "db") == {"one", "two"}
    assert after_naming("two", "other") == {"one"}


def test_clusters_share_a_secret_only_where_their_layers_agree():
    files = {
        "all/db.yaml": [secret("db", {"password": "shared"})],
        "c/db.yaml": [secret("db", {"password": "own"})],
    }
    layers = [{"path": "all"}, {"path": "{cluster}", "optional": True}]
    catalog = new_loader(layers=layers).catalog(snapshot(files))
    a, b, c = (Composer().compose(catalog, Target(it), {}).secrets["app", "db"] for it in "abc")
    assert a is b
    assert [it.data["password"].reveal() for it in (b, c)] == [b"shared", b"own"]


def test_a_problem_of_many_clusters_starts_with_the_first_and_ends_with_the_last():
    told = []
    publisher = StatusPublisher(
        SimpleNamespace(note_transitions=told.extend), SimpleNamespace(count_writes=lambda _: None)
    )
    broken, other = Problem("a.yaml", "broken"), Problem("b.yaml", "other")

    def reporting(cluster, *problems):
        told.clear()
        publisher.publish_problems(cluster, problems, ())
        return [(it.kind, it.reason) for it in told]

    assert reporting("one", broken, broken) == [("started", str(broken))]
    assert reporting("two", broken) == reporting("two", broken) == reporting("one") == []
    assert reporting("two", other) == [("ended", str(broken)), ("started", str(other))]
    assert reporting("one", broken) == [("started", str(broken))]


def report_of(clusters):
    secrets = tuple(Change(SecretId("app", f"s{it}"), Action.UNCHANGED) for it in range(200))
    reports = (ClusterReport(f"c{it}", ClusterState.OK, secrets=secrets) for it in range(clusters))
    return Report("abc", True, tuple(reports), (Problem("a.yaml", "ends in ]}"),))


def status_of(report):
    store = SimpleNamespace(report=lambda *_: report, revisions=lambda: ["abc"])
    app = StatusApp(store, None, lambda: None, None, None, None, None, None)
    return app({"REQUEST_METHOD": "GET", "PATH_INFO": "/status"}, lambda *_: None)


@pytest.mark.parametrize("clusters", [0, 1, 30])
def test_the_status_is_the_same_document_however_many_chunks_it_has(clusters):
    document = to_document(report := report_of(clusters)) | {"revisions": ["abc"]}
    assert b"".join(status_of(report)) == json.dumps(document, separators=(",", ":")).encode()


def test_the_status_of_a_large_fleet_is_never_in_memory_at_once(monkeypatch):
    written = []
    monkeypatch.setattr(
        "reconciler.report.document.cluster_to_document",
        lambda it: written.append(it) or cluster_to_document(it),
    )
    assert next(status_of(report_of(1000))).startswith(b'{"version":1,')
    assert 0 < len(written) < 20
