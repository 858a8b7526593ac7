"""Distant clusters divide the requests evenly, whichever of them began first."""

import threading
from collections import Counter
from contextlib import ExitStack, contextmanager

import pytest

from reconciler.cluster.throttle import WIDE
from reconciler.engine import dispatch, fair_share
from reconciler.engine.pool import Pool
from reconciler.model.change import Action, Change
from reconciler.model.identity import SecretId
from reconciler.plan.step import Step
from sandbox.process import eventually

STEPS = [Step(Change(SecretId("app", f"s{it}"), Action.UPDATE)) for it in range(20)]


@pytest.fixture(autouse=True)
def never_slow(monkeypatch):
    monkeypatch.setattr(dispatch, "_SLOW_SECONDS", 3600)


@contextmanager
def unanswered(clusters):
    """Yields a list with a cluster's number for each request that it has sent."""
    sent, answered, pool = [], threading.Event(), Pool()

    def run(cluster):
        def act(step):
            sent.append(cluster)
            answered.wait()
            return step

        dispatch.Dispatcher(lambda: True, lambda: WIDE).run(act, STEPS, pool)

    workers = [threading.Thread(target=run, args=(it,)) for it in range(clusters)]
    for worker in workers:
        worker.start()
    try:
        yield sent
    finally:
        answered.set()
        for worker in workers:
            worker.join()
    assert len(sent) == clusters * len(STEPS)


def test_no_distant_cluster_is_left_with_one_request_at_a_time():
    with unanswered(40) as sent:
        eventually(lambda: all(Counter(sent.copy())[it] >= 6 for it in range(40)))


def test_a_cluster_keeps_to_its_share_and_gets_more_when_the_others_end():
    with ExitStack() as others:
        for _ in range(127):
            others.enter_context(fair_share.distant_clusters.taking_part())
        with unanswered(1) as sent:
            eventually(lambda: len(sent) >= 2)
            assert len(sent) == 2
            others.close()
            eventually(lambda: len(sent) > 2)


def test_silent_clusters_leave_their_share_to_the_others(monkeypatch):
    monkeypatch.setattr(dispatch, "_SLOW_SECONDS", 0)
    whole = fair_share.distant_clusters.each
    with unanswered(3) as sent:
        eventually(lambda: len(set(sent)) == 3)
        eventually(lambda: fair_share.distant_clusters.each == whole)
