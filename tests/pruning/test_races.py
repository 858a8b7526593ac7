"""Someone else writes between our plan and our write. The proxy picks the moment."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from sandbox.client import unique
from sandbox.proxy import Answer, Drop, Forward
from tests.pruning.scenario import NEW, OLD, OWNER, PREFIX, PROTECT, RECREATE, SUSPEND, every_allow

THEIRS = {"theirs": "y"}
HELM = {"app.kubernetes.io/managed-by": "Helm"}


@pytest.fixture
def scenario(scenario, proxy):
    scenario.project.use(one=proxy)
    return scenario


def replace(scenario, name, data=THEIRS, **fields):
    scenario.cluster.delete_secret(scenario.namespace, name)
    scenario.create(name, data, **fields)


# What the other writer does to a Secret, with the hold or action that we then report.
ON_DOOMED = {
    "protected": (lambda s, name: s.edit(name, annotations={PROTECT: "true"}), "orphaned"),
    "suspended": (lambda s, name: s.edit(name, annotations={SUSPEND: "true"}), "suspended"),
    "extended": (lambda s, name: s.edit(name, THEIRS), "foreign-keys"),
    "claimed": (lambda s, name: s.edit(name, labels=HELM), "other-owner"),
    "unlabelled": (lambda s, name: s.edit(name, labels={OWNER: None}), None),
    "replaced": (replace, None),
    "touched": (lambda s, name: s.edit(name, labels={"a": "b"}), "delete"),
    "deleted": (lambda s, name: s.cluster.delete_secret(s.namespace, name), None),
}
ON_RECREATED = {
    "protected": (ON_DOOMED["protected"][0], "immutable"),
    "finalized": (lambda s, name: s.edit(name, finalizers=["example.com/x"]), "immutable"),
    "suspended": ON_DOOMED["suspended"],
    "extended": ON_DOOMED["extended"],
    "replaced": (replace, "foreign-keys"),
    "touched": (ON_DOOMED["touched"][0], "recreate"),
    "deleted": (ON_DOOMED["deleted"][0], "create"),
}
ON_UPDATED = {
    "suspended": ON_DOOMED["suspended"],
    "claimed": ON_DOOMED["claimed"],
    "extended": (ON_DOOMED["extended"][0], "update"),
    "replaced": (lambda s, name: replace(s, name, {"dropped": "theirs"}), "update"),
    "deleted": ON_RECREATED["deleted"],
}


def race(scenario, proxy, races, **moment):
    """Each race gets a Secret of its name. Returns those that are still as the other left them."""
    left = {}

    def interfere(name):
        races[name][0](scenario, name)
        left[name] = scenario.live(name)

    for name in races:
        proxy.on(Forward(before=lambda name=name: interfere(name)), name=name, **moment)
    reported = {
        it["name"]: it["hold"] or it["action"] for it in scenario.apply().cluster()["secrets"]
    }
    assert {name: reported.get(name) for name in races} == {k: it[1] for k, it in races.items()}
    return {name for name in races if scenario.live(name) == left[name]}


@pytest.mark.parametrize("dry_run", [True, False], ids=["before-dry-run", "after-dry-run"])
def test_a_secret_that_changes_before_its_delete_is_planned_again(scenario, proxy, dry_run):
    scenario.abandon(*ON_DOOMED)
    untouched = race(scenario, proxy, ON_DOOMED, method="DELETE", dry_run=dry_run)
    assert untouched == ON_DOOMED.keys() - {"touched"}
    assert scenario.data("touched") is None


@pytest.mark.parametrize("dry_run", [True, False], ids=["before-dry-run", "after-dry-run"])
def test_a_secret_that_changes_before_its_recreate_is_planned_again(scenario, proxy, dry_run):
    scenario.abandon(*ON_RECREATED)
    for name in ON_RECREATED:
        scenario.define(name, NEW, type="example.com/other", annotations=RECREATE)
    untouched = race(scenario, proxy, ON_RECREATED, method="DELETE", dry_run=dry_run)
    assert untouched == ON_RECREATED.keys() - {"touched", "deleted"}
    assert scenario.data("touched") == scenario.data("deleted") == NEW
    assert scenario.metadata("touched")["labels"]["a"] == "b"


@pytest.mark.parametrize("skip", [0, 1], ids=["before-taking-the-key", "before-the-apply"])
def test_a_secret_that_changes_before_its_update_is_planned_again(scenario, proxy, skip):
    for name in ON_UPDATED:
        scenario.create(name, OLD | {"dropped": "x"})
    scenario.abandon(*ON_UPDATED, data=OLD | {"dropped": "x"})
    for name in ON_UPDATED:
        scenario.define(name, NEW)
    assert race(scenario, proxy, ON_UPDATED, method="PATCH", skip=skip) == {"suspended", "claimed"}
    assert scenario.data("extended") == NEW | THEIRS
    assert scenario.data("replaced") == NEW | {"dropped": "theirs"}
    assert scenario.data("deleted") == NEW


def test_a_secret_that_appears_before_its_create_is_planned_again(scenario, proxy):
    races = {
        "helms": (lambda s, name: s.create(name, labels=HELM), "other-owner"),
        "plain": (lambda s, name: s.create(name, THEIRS), "update"),
    }
    for name in races:
        scenario.define(name, NEW)
    assert race(scenario, proxy, races, method="PATCH") == {"helms"}
    assert scenario.data("plain") == NEW | THEIRS


def test_a_secret_that_becomes_a_kubeconfig_after_the_dry_run_stays(scenario, proxy):
    scenario.abandon("db")
    content = {"key": proxy.kubeconfig.read_text()}
    races = {"db": (lambda s, name: s.edit(name, content), "still-needed")}
    assert race(scenario, proxy, races, method="DELETE", dry_run=False) == {"db"}


def test_a_replacement_that_is_planned_again_is_proved_again(scenario, proxy, cluster):
    scenario.abandon("db", immutable=True)
    scenario.define("db", NEW, immutable=True, annotations=RECREATE)
    races = {"db": (lambda s, name: s.edit(name, labels={"banned": "y"}), "failed")}
    with cluster.webhook(scenario.namespace, "CREATE") as webhook:
        webhook.judge(lambda it: "no" if "banned" in it["object"]["metadata"]["labels"] else None)
        assert race(scenario, proxy, races, method="DELETE", dry_run=False) == {"db"}


def test_a_secret_that_never_keeps_still_fails_and_holds_the_deletions(scenario, proxy):
    scenario.abandon("db", "gone")
    scenario.define("db", NEW)
    fidget = Forward(before=lambda: scenario.edit("db", labels={"n": unique("n")}))
    proxy.on(fidget, method="PATCH", times=None)
    result = scenario.apply()
    assert "kept changing" in result.change("db")["reason"]
    assert result.change("gone")["hold"] == "incomplete"
    assert scenario.contents() == {"db": OLD, "gone": OLD}


def test_a_fan_out_copy_stays_while_the_list_of_namespaces_is_behind(scenario, proxy, cluster):
    behind = cluster.get("/api/v1/namespaces")
    late = cluster.create_namespace(f"{scenario.namespace}-late")
    scenario.define("tls", annotations={f"{PREFIX}namespaces": f"{scenario.namespace}-*"})
    scenario.settle()
    proxy.rule = lambda it: Answer(200, body=behind) if it.path == "/api/v1/namespaces" else None
    scenario.settle()
    assert cluster.data(late, "tls") == OLD


def test_a_list_that_fails_on_a_later_page_is_no_list(scenario, proxy, cluster):
    scenario.abandon("a-gone")
    scenario.define("new")
    labels = {OWNER: scenario.project.owner}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: scenario.create(f"filler-{n}", labels=labels), range(250)))
    for fault in (Answer(410), Answer(403), Answer(200, body={}), Drop()):
        proxy.reset()
        proxy.rule = lambda request, fault=fault: fault if "continue" in request.query else None
        assert scenario.apply(*every_allow()).cluster()["state"] == "unreachable"
        assert (scenario.data("a-gone"), scenario.data("new")) == (OLD, None)
    proxy.reset()
    scenario.settle()
    assert (scenario.data("a-gone"), scenario.data("new")) == (None, OLD)
    cluster.delete(f"/api/v1/namespaces/{scenario.namespace}/secrets")
