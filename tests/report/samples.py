"""Reports for the renderers' tests."""

from datetime import UTC, datetime

from reconciler.model.change import Action, Change, Hold, NameChanges
from reconciler.model.errors import Problem
from reconciler.model.identity import SecretId
from reconciler.model.report import ClusterReport, ClusterState, Report

COMMIT = "3f2a9c1d04be" + "7" * 28
OLDER = "91c07e55ab20" + "7" * 28
NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
AWKWARD = (
    "[bold]<img src=x>\x1b[2J\r\n# forged | `` ``` [a](http://b.test) @team \u202e\udc80é\\|&lt;"
)


def change(name, action=Action.UNCHANGED, **fields):
    return Change(SecretId(*name.split("/", 1)), action, **fields)


def cluster(name, *changes, state=ClusterState.OK, **fields):
    return ClusterReport(name, state, secrets=changes, **{"revision": COMMIT, **fields})


def report(*clusters, applied=False, **fields):
    return Report(COMMIT, applied, clusters, **fields)


def held(name):
    namespace, secret = name.split("/")
    return change(
        name,
        Action.HELD,
        hold=Hold.DELETION_LIMIT,
        reason="the deletions exceed prune.max_deletions",
        remedy="check that they are meant",
        commands=(
            "reconcile --once --apply --allow deletion-limit",
            f"kubectl -n {namespace} annotate secret {secret} secret-reconciler/approve={COMMIT}",
        ),
    )


def varied(**fields):
    """Every action and field."""
    problem = Problem("base/db.yaml", "its MAC does not match")
    warning = Problem(None, "web/tls expires in 9 days")
    eu = cluster(
        "eu-1",
        change("app/api", Action.CREATE, keys=NameChanges(added=("token",)), unchecked=True),
        change(
            "app/db",
            Action.UPDATE,
            adopted=True,
            keys=NameChanges(("user",), ("password",), ("old",), ("extra",)),
            labels=NameChanges(added=("team",)),
            annotations=NameChanges(removed=("note",)),
            owners=NameChanges(changed=("Cluster/eu-1",)),
            writers=(("extra", "kubectl-edit"),),
            restarts=("Deployment/api",),
        ),
        change("app/gone", Action.DELETE),
        held("app/legacy"),
        change("app/left", Action.ORPHANED),
        change("app/quiet"),
        change("app/typed", Action.RECREATE, reason="its type changes"),
        change("new/key", Action.WAITING, reason="namespace new is missing", remedy="create it"),
        change("web/denied", Action.FAILED, reason="a policy refused it", remedy="add a label"),
        change("web/tls", keys=NameChanges(foreign=("ca.crt",)), expires=1_800_000_000),
        new_namespaces=("app",),
        last_success=NOON,
        problems=(problem,),
        warnings=(warning,),
    )
    us = cluster("us-1", state=ClusterState.UNREACHABLE, reason="timed out", revision=OLDER)
    return report(eu, us, problems=(problem,), warnings=(warning,), **fields)


def saying(text):
    """The same text in every field that users can fill."""
    names = NameChanges(*[(text,)] * 5)
    fields = {"keys": names, "labels": names, "writers": ((text, text),), "restarts": (text,)}
    fields |= {"reason": text, "remedy": text, "commands": (text,), "command_labels": (text,)}
    changes = [Change(SecretId(text, f"{text}{action}"), action, **fields) for action in Action]
    problems = (Problem(text, text),)
    first = cluster(text, *changes, new_namespaces=(text,), problems=problems, revision=text)
    second = cluster(f"{text}2", state=ClusterState.UNREACHABLE, reason=text)
    return Report(text, False, (first, second), problems, problems)


def fleet(clusters, secrets):
    """Many clusters with the same unchanged Secrets."""
    changes = [change(f"team-{n // 100:03}/secret-{n:05}") for n in range(secrets)]
    first = cluster("cluster-000", *changes)
    return [
        ClusterReport(f"cluster-{n:03}", first.state, COMMIT, NOON, first.secrets)
        for n in range(clusters)
    ]
