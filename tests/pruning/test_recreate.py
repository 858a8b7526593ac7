"""Delete and create: when it is allowed, what is proved first, and what is put back."""

import threading
from signal import SIGINT, SIGTERM

import pytest

from sandbox.process import eventually
from sandbox.proxy import Answer, Forward, LoseReply
from tests.pruning.scenario import (
    APPROVE,
    NEW,
    OLD,
    PROTECT,
    RECREATE,
    every_allow,
    reference_to,
)
from tests.support.cluster import rule


@pytest.fixture
def frozen(scenario):
    """The scenario, with an immutable `db` that git now wants recreated."""
    scenario.abandon("db", immutable=True)
    scenario.define("db", NEW, immutable=True, annotations=RECREATE)
    return scenario


def test_a_recreate_needs_the_annotation_and_happens_only_where_no_update_would_do(scenario):
    changes = {
        "typed": ({}, {"type": "example.com/other"}),
        "frozen": ({"immutable": True}, {"immutable": True, "data": NEW}),
        "thawed": ({"immutable": True}, {}),
        "relabelled": ({"immutable": True}, {"immutable": True, "labels": {"a": "b"}}),
        "freezing": ({}, {"immutable": True, "data": NEW}),
    }
    for name, (before, _) in changes.items():
        scenario.define(name, **before)
    scenario.settle()
    uids = {name: scenario.metadata(name)["uid"] for name in changes}

    def replaced(**fields):
        for name, (_, after) in changes.items():
            scenario.define(name, **after, **fields)
        holds = {
            it["name"]: it["hold"] for it in scenario.apply().cluster()["secrets"] if it["hold"]
        }
        return holds, {name for name in changes if scenario.metadata(name)["uid"] != uids[name]}

    needing = {"typed", "frozen", "thawed"}
    assert replaced() == (dict.fromkeys(needing, "immutable"), set())
    assert replaced(annotations=RECREATE) == ({}, needing)
    assert scenario.live("typed")["type"] == "example.com/other"
    assert scenario.data("frozen") == scenario.data("freezing") == NEW
    assert not scenario.live("thawed").get("immutable")
    assert set(scenario.settle().actions().values()) == {"unchanged"}


def test_others_metadata_is_carried_over_and_stays_theirs(frozen):
    reference = reference_to(frozen.create("boss"))
    theirs = {"labels": {"theirs": "y"}, "annotations": {"theirs": "y"}}
    frozen.edit("db", ownerReferences=[reference], **theirs)
    assert frozen.settle().change("db")["action"] == "recreate"
    frozen.define("db", NEW, immutable=True, labels={"ours": "x"})
    assert frozen.settle().change("db")["action"] == "update"
    metadata = frozen.metadata("db")
    assert metadata["labels"]["theirs"] == metadata["annotations"]["theirs"] == "y"
    assert metadata["ownerReferences"] == [reference]


def test_foreign_keys_hold_a_recreate_until_the_printed_command(scenario):
    scenario.create("db", OLD | {"theirs": "y"})
    scenario.define("db", type="example.com/other", annotations=RECREATE)
    allow, _ = scenario.held("db", "foreign-keys", "theirs")
    scenario.run(allow)
    assert (scenario.data("db"), scenario.live("db")["type"]) == (OLD, "example.com/other")


def test_nothing_lifts_the_hold_of_a_finalizer(frozen):
    frozen.edit("db", finalizers=["example.com/x"], annotations={APPROVE: frozen.project.commit()})
    assert frozen.held("db", "immutable", "the finalizer example.com/x", *every_allow()) == []


def test_protect_holds_a_recreate_until_it_has_left_both_git_and_the_secret(frozen):
    frozen.define("db", NEW, immutable=True, annotations=RECREATE | {PROTECT: "true"})
    assert frozen.held("db", "immutable", "protected", *every_allow()) == []
    frozen.define("db", NEW, immutable=True, annotations=RECREATE)
    frozen.edit("db", annotations={PROTECT: "true"})
    (command,) = frozen.held("db", "immutable", "protected", *every_allow())
    frozen.run(command)
    frozen.settle()
    assert frozen.data("db") == NEW


def test_a_replacement_that_a_quota_would_refuse_deletes_nothing(frozen, cluster):
    path, full = f"/api/v1/namespaces/{frozen.namespace}/resourcequotas", {"secrets": "2"}
    cluster.create(path, {"metadata": {"name": "full"}, "spec": {"hard": full}})
    cluster.patch(f"{path}/full/status", {"status": {"hard": full, "used": full}})
    before = frozen.live("db")
    eventually(lambda: frozen.preview().change("db")["action"] == "failed")
    change = frozen.apply().change("db")
    assert change["action"] == "failed"
    assert "exceeded quota" in change["reason"]
    assert frozen.live("db") == before


def test_when_the_create_fails_the_old_secret_is_put_back_and_no_delete_follows(scenario, proxy):
    scenario.abandon("db", "gone", immutable=True, labels={"a": "b"})
    scenario.define("db", NEW, immutable=True, annotations=RECREATE)
    before = scenario.live("db")
    scenario.project.use(one=proxy)
    proxy.on(Answer(403), method="PATCH", name="db", times=None)
    result = scenario.apply()
    assert "the old one was put back" in result.change("db")["reason"]
    assert result.change("gone")["hold"] == "incomplete"
    assert scenario.contents() == {"db": OLD, "gone": OLD}
    for field in ("labels", "annotations"):
        assert scenario.metadata("db")[field] == before["metadata"][field]
    assert scenario.live("db")["immutable"]


def test_when_it_cannot_be_put_back_the_report_says_so_and_a_rerun_creates_it(frozen, proxy):
    frozen.project.use(one=proxy)
    proxy.rule = lambda it: Answer(403) if it.is_write and it.method != "DELETE" else None
    assert "could not be put back" in frozen.apply().change("db")["reason"]
    proxy.reset()
    frozen.settle()
    assert frozen.data("db") == NEW


def test_a_secret_that_someone_creates_in_the_gap_is_not_overwritten(frozen, proxy):
    frozen.project.use(one=proxy)
    theirs = {"key": "theirs"}
    proxy.on(Forward(after=lambda: frozen.create("db", theirs)), method="DELETE", is_write=True)
    assert "a Secret of that name exists" in frozen.apply().change("db")["reason"]
    assert frozen.data("db") == theirs


def test_a_delete_that_lands_after_its_timeout_leaves_no_gap(frozen, proxy):
    frozen.project.use(one=proxy)
    frozen.configure(request_timeout="1s")
    run_over, landed = threading.Event(), threading.Event()
    late = Forward(before=lambda: run_over.wait(60), after=landed.set)
    proxy.on(late, method="DELETE", is_write=True)
    eventually(lambda: frozen.apply() and any(it.is_write for it in proxy.requests))
    run_over.set()
    assert landed.wait(60)
    assert frozen.data("db") is not None


@pytest.mark.parametrize(
    ("reply", "number"), [(Forward, SIGTERM), (LoseReply, SIGTERM), (Forward, SIGINT)]
)
def test_a_signal_during_the_delete_does_not_stop_the_create(frozen, proxy, reply, number):
    frozen.project.use(one=proxy)
    frozen.project.commit()
    deleted, signalled = threading.Event(), threading.Event()

    def hold_the_reply():
        deleted.set()
        signalled.wait(60)

    proxy.on(reply(after=hold_the_reply), method="DELETE", is_write=True)
    process = frozen.project.spawn("--once", "--apply")
    assert deleted.wait(60)
    process.process.send_signal(number)
    signalled.wait(0.2)  # Only gives the signal a head start: the test holds for any order.
    signalled.set()
    process.wait()
    assert frozen.data("db") == NEW


def test_credentials_that_could_not_apply_the_replacement_delete_nothing(frozen, cluster):
    uid = frozen.metadata("db")["uid"]
    rules = [rule("get list create delete")]
    entry = {"name": "one", "namespaces": [frozen.namespace]}
    entry["kubeconfig"] = str(cluster.kubeconfig_with(rules, [frozen.namespace]))
    frozen.project.configure(clusters=[entry])
    change = frozen.project.apply().change("db")
    assert (change["action"], "cannot patch" in change["reason"]) == ("failed", True)
    assert frozen.metadata("db")["uid"] == uid
