"""A distant server gets more requests at a time, until it slows down or answers 429."""

import gzip
import json
import threading
import time
from contextlib import closing

import pytest

from reconciler.cluster import api as api_module
from reconciler.cluster import idle_connections
from reconciler.cluster.api import Api
from reconciler.cluster.errors import Unreachable
from reconciler.cluster.kubeconfig import Kubeconfig
from reconciler.cluster.throttle import NARROW, WIDE, Throttle
from reconciler.engine import dispatch
from sandbox.client import unique
from sandbox.process import eventually
from sandbox.proxy import Answer, Forward

PATH = "/api/v1/namespaces/default"


@pytest.fixture
def api(far):
    with closing(Api(Kubeconfig.from_files([far.kubeconfig]).access(None), 60)) as client:
        yield client


def move_away(scenario, far, **entry):
    scenario.configure(clusters=[{"name": "one", "kubeconfig": far.kubeconfig, **entry}])


def test_a_new_connection_costs_three_round_trips_and_an_open_one_one(api, far):
    api.get(PATH)
    assert far.round_trips >= 3
    far.reset()
    api.get(PATH)
    api.get(PATH)
    assert (far.round_trips, far.connections) == (2, 0)


def test_the_limit_narrows_while_the_server_is_slow_and_after_a_429(api, proxy):
    def width():
        api.get(PATH)
        return api.throttle.width()

    eventually(lambda: width() > NARROW)
    # Each answer is slower than the last, so this holds on a slow machine too.
    proxy.rule = lambda it: Forward(before=lambda: time.sleep(0.2 + it.index / 20))
    eventually(lambda: width() == NARROW)
    proxy.rule = None
    eventually(lambda: width() > NARROW)
    proxy.on(Answer(429, {"Retry-After": "0"}))
    assert (width(), api.throttle.limit) == (NARROW, 1)


def test_a_distant_clusters_namespaces_are_listed_together(scenario, proxy, far, cluster):
    others = [cluster.create_namespace() for _ in range(2 * NARROW)]
    move_away(scenario, far, namespaces=[scenario.namespace, *others])
    together = threading.Barrier(len(others))
    proxy.on(Forward(before=lambda: together.wait(60)), skip=1, times=len(others))
    assert scenario.preview().actions() == {"anchor": "create"}


def test_a_namespace_gets_more_writes_at_a_time_once_it_has_answered(scenario, proxy, monkeypatch):
    # A busy machine makes the server slow, which would narrow the limit.
    monkeypatch.setattr(Throttle, "width", lambda _: 2 * NARROW)
    monkeypatch.setattr(dispatch, "_SLOW_SECONDS", 600)
    for number in range(4 * NARROW - 1):
        scenario.define(f"s{number}")
    first, arrived = threading.Barrier(NARROW, lambda: arrived.append(len(writes()))), []
    later = threading.Barrier(2 * NARROW)

    def writes():
        return [it for it in proxy.requests if it.is_write]

    proxy.on(Forward(before=lambda: first.wait(60)), is_write=True, times=NARROW)
    proxy.on(Forward(before=lambda: later.wait(60)), is_write=True, skip=NARROW, times=2 * NARROW)
    scenario.settle()
    assert (arrived, len(writes())) == ([NARROW], 4 * NARROW)


def test_a_distant_server_that_answers_429_gets_one_request_at_a_time(scenario, proxy, far):
    move_away(scenario, far, namespaces=[scenario.namespace])
    names = {f"s{number}" for number in range(11)}
    for name in names:
        scenario.define(name)
    first = threading.Barrier(NARROW)
    sent = []

    def refuse_the_first(request):
        if request.method == "PATCH":
            sent.append(request)
            if len(sent) <= NARROW:
                first.wait(60)
                return Answer(429, {"Retry-After": "1"})
        return None

    proxy.rule = refuse_the_first
    scenario.settle()
    assert scenario.names() == names
    # One at a time, and each takes a round trip.
    assert all(
        b.time - a.time >= 0.1 for a, b in zip(sent[NARROW:], sent[NARROW + 1 :], strict=False)
    )


def test_deletions_go_together_after_all_dry_runs_and_none_starts_after_a_failure(scenario, proxy):
    names = [f"s{number:02}" for number in range(24)]
    scenario.configure(prune={"max_deletions": 24})
    scenario.abandon(*names)
    together = threading.Barrier(8)

    def refuse_one(request):
        if request.is_write and request.name in names[8:16]:
            together.wait(60)
            if request.name == "s08":
                return Answer(403)
        return None

    proxy.reset()
    proxy.rule = refuse_one
    result = scenario.apply()
    dry_runs = [it.dry_run for it in proxy.requests if it.method == "DELETE"]
    assert dry_runs == [True] * 24 + [False] * 16
    assert scenario.names() == {"s08", *names[16:]}
    assert {result.change(name)["hold"] for name in names[16:]} == {"incomplete"}


def test_a_list_of_large_secrets_is_read_in_small_pages(scenario, proxy, far, monkeypatch):
    names = [f"s{number}" for number in range(7)]
    for name in names:
        scenario.define(name, {"key": "x" * 100_000})
    scenario.settle()
    move_away(scenario, far, namespaces=[scenario.namespace])
    monkeypatch.setattr(api_module, "_PAGE_BYTES", 700_000)
    proxy.reset()
    assert scenario.preview().actions() == dict.fromkeys(["anchor", *names], "unchanged")
    limits = [int(it.query["limit"]) for it in proxy.requests]
    assert (limits[0], max(limits[1:]) <= 5) == (250, True)
    assert far.bytes_read < 700_000  # Compressed.


def test_other_peoples_secrets_are_not_listed_to_the_end(scenario, proxy, cluster, monkeypatch):
    monkeypatch.setattr(api_module, "_PAGE", 2)
    monkeypatch.setattr("reconciler.cluster.inventory._FEW", 1)
    for number in range(10):
        scenario.create(f"other-{number}")
    scenario.create("wanted")
    scenario.define("wanted")
    scenario.configure(
        clusters=[scenario.project.cluster_entry("one", proxy, namespaces=[scenario.namespace])]
    )
    result = scenario.preview()
    assert result.actions() == {"anchor": "create", "wanted": "update"}
    assert not any("continue" in it.query or it.status == 409 for it in proxy.requests)


def test_a_watch_leaves_a_connection_open_until_it_has_been_idle_too_long(api, far, monkeypatch):
    def watch():
        return api.open("GET", f"{PATH}/secrets", {"watch": "1", "resourceVersion": "0"}, None, {})

    api.get(PATH)
    with closing(watch()):
        far.reset()
        api.get(PATH)
        assert far.connections == 0
        monkeypatch.setattr(idle_connections, "_LONGEST_IDLE_SECONDS", -1)
        api.get(PATH)
        assert far.connections == 1


def test_a_damaged_compressed_list_is_never_taken_for_a_shorter_one(api, proxy):
    items = [{"metadata": {"name": f"s{number}"}} for number in range(100)]
    body = gzip.compress(json.dumps({"metadata": {}, "items": items}).encode())
    for damaged in (body[: len(body) // 2], body[:-8] + bytes(8)):
        proxy.rule = lambda _, it=damaged: Answer(200, {"Content-Encoding": "gzip"}, it)
        with pytest.raises(Unreachable):
            list(api.items(f"{PATH}/secrets", {}))
    proxy.rule = lambda _: Answer(200, {"Content-Encoding": "gzip"}, body)
    assert list(api.items(f"{PATH}/secrets", {})) == items


def test_a_long_list_is_read_whole_from_a_server_that_ignores_the_limit(api, proxy, monkeypatch):
    monkeypatch.setattr(api_module, "_PAGE_BYTES", 100)
    items = [{"metadata": {"name": f"s{number}", "resourceVersion": "1"}} for number in range(5)]
    proxy.rule = lambda _: Answer(200, body={"metadata": {}, "items": items})
    assert list(api.items(f"{PATH}/secrets", {})) == items


def test_large_secrets_that_hang_in_one_namespace_delay_no_other(scenario, proxy, monkeypatch):
    monkeypatch.setattr(dispatch, "_SLOW_SECONDS", 0.05)
    monkeypatch.setattr(dispatch, "_BYTES_PER_REQUEST", 1)  # So these count as a MiB each does.
    hanging = scenario.cluster.create_namespace(unique("a-hanging"))
    for number in range(4):
        scenario.define(f"s{number}", {"key": "8 bytes."}, namespace=hanging)
    other_arrived = threading.Event()

    def hang_until_the_other_arrives(request):
        if request.is_write and request.name == "anchor":
            other_arrived.set()
        elif request.is_write:
            assert other_arrived.wait(60)

    proxy.rule = hang_until_the_other_arrives
    scenario.settle()


def test_requests_that_hang_while_the_limit_narrows_delay_no_other(scenario, proxy, monkeypatch):
    width = [WIDE]
    monkeypatch.setattr(Throttle, "width", lambda _: width[0])
    monkeypatch.setattr(dispatch, "_SLOW_SECONDS", 0.05)
    for place in range(8):
        hanging = scenario.cluster.create_namespace(unique("a-hanging"))
        for number in range(4):
            scenario.define(f"hangs-{place}-{number}", namespace=hanging)
    for number in range(NARROW):  # With `anchor`, one more than its namespace may send at first.
        scenario.define(f"s{number}")
    all_sent = threading.Barrier(32 + NARROW, lambda: width.insert(0, NARROW))
    last_arrived = threading.Event()

    def hang_until_the_last_arrives(request):
        if request.is_write and width[0] == NARROW:
            last_arrived.set()
        elif request.is_write:
            all_sent.wait(60)
            assert not request.name.startswith("hangs") or last_arrived.wait(60)

    proxy.rule = hang_until_the_last_arrives
    scenario.settle()
