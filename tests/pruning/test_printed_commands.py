"""Every command and remedy that a report prints is followed as printed, and does no more."""

import ast
import re
import shlex
from pathlib import Path

import pytest
import yaml

import reconciler
from reconciler.model.change import LIFTABLE, Hold
from sandbox.client import decode
from sandbox.kubelet import create_workload, workload_path
from sandbox.process import eventually
from tests.pruning import test_holds as causes
from tests.pruning.scenario import NEW, OLD, OWNER, PREFIX, PROTECT, RECREATE, SUSPEND
from tests.support.daemon import Daemon, configure_daemon

SOURCE = Path(reconciler.__file__).parent
LIFT_ALL = "To apply all pending changes on one, and lift {hold} for {whom}"
LIFT_ONE = "To lift {hold} for {db} on one only"
UNSUSPEND = "To end the suspension of {db} on one, and let git overwrite or delete it"
UNPROTECT = "To stop protecting {db} on one, so that it may be recreated or deleted"
STOP_RETRIES = "To suspend {db} on one, which stops the retries"
PREVIEW = "To preview one after the merge, and get the command that lifts the hold"


def lost_layer(scenario):
    scenario.define("anchor", folder="base")
    return causes.lost_layer(scenario)


def in_use(scenario):
    scenario.configure(prune={"in_use": "hold"})
    scenario.abandon("db")
    create_workload(scenario.cluster, scenario.namespace, "web", "db")
    return "still used by Deployment/web", None


def stale_source(scenario):
    project = scenario.project
    scenario.define("db")
    scenario.settle()
    project.git("clone", "--quiet", ".", str(project.folder / "behind"))
    scenario.define("db", NEW)
    scenario.settle()
    return "git pull", OLD


def let_go(scenario):
    marks = causes.TOOLS["Helm"]
    scenario.edit("db", **{place: dict.fromkeys(it) for place, it in marks.items()})


def allow_former_name(scenario):
    scenario.configure(clusters=[scenario.project.cluster_entry("one", previous_names=["former"])])


def create_destination(scenario):
    manifest = yaml.safe_load(scenario.project.read("db.yaml"))
    scenario.cluster.create_namespace(manifest["metadata"]["namespace"])


# By hold: its cause, words of its remedy, how to follow that, and what `db` then holds.
CASES = {
    Hold.LOST_LAYER: (
        lost_layer,
        "Restore the folder",
        lambda it: it.define("db", NEW, "prod"),
        NEW,
    ),
    Hold.OTHER_OWNER: (causes.other_owner, "stop managing it", let_go, NEW),
    Hold.WRONG_CLUSTER: (
        causes.wrong_cluster,
        "add former to `previous_names`",
        allow_former_name,
        None,
    ),
    Hold.STALE_SOURCE: (
        stale_source,
        "Pull first",
        lambda it: it.project.git("-C", "../behind", "pull"),
        NEW,
    ),
    Hold.IMMUTABLE: (
        causes.immutable,
        f'{PREFIX}recreate: "true"',
        lambda it: it.define("db", NEW, immutable=True, annotations=RECREATE),
        NEW,
    ),
    Hold.FOREIGN_KEYS: (
        causes.foreign_keys,
        "Save them",
        lambda it: it.edit("db", {"theirs": None}),
        None,
    ),
    Hold.DELETION_LIMIT: (
        causes.deletion_limit,
        "Check the list",
        lambda it: [it.define(name) for name in ("db", "cache")],
        OLD,
    ),
    Hold.INCOMPLETE: (causes.incomplete, "Fix that failure", lambda it: it.drop("refused"), None),
    Hold.STILL_NEEDED: (causes.still_needed, "once that succeeds", create_destination, None),
    Hold.IN_USE: (
        in_use,
        "Change what uses it",
        lambda it: it.cluster.delete(workload_path(it.namespace, "web")),
        None,
    ),
}


def everything(scenario):
    secrets = scenario.cluster.secrets(scenario.namespace)
    return {name: (it["metadata"]["uid"], decode(it)) for name, it in secrets.items()}


def changed_since(before, scenario):
    after = everything(scenario)
    return {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}


def labelled(change, scenario, *labels, **fields):
    """Returns the commands, after checking their labels."""
    fields |= {"db": f"{scenario.namespace}/db", "hold": change["hold"]}
    assert change["command_labels"] == [it.format(**fields) for it in labels]
    return change["commands"]


@pytest.mark.parametrize("hold", CASES)
@pytest.mark.parametrize("way", ["all", "one", "remedy"])
def test_a_liftable_hold_ends_as_its_report_says(scenario, hold, way):
    cause, remedy, follow, remedied = CASES[hold]
    _, lifted = cause(scenario)
    flags = ["--worktree", scenario.project.folder / "behind"] * (hold is Hold.STALE_SOURCE)
    if flags and way == "one":
        flags += ["--ref", "HEAD"]  # Naming a commit is deliberate, so there is no hold to approve.
        assert scenario.preview(*flags).change("db")["hold"] is None
        return
    result = scenario.apply(*flags)
    change = result.change("db", "one", scenario.namespace)
    shown = {it["name"] for it in result.cluster()["secrets"] if it["hold"] == hold}
    whom = f"all {len(shown)} Secrets that are held for that"
    whom = whom if len(shown) > 1 else f"{scenario.namespace}/db only"
    commands = labelled(change, scenario, *[LIFT_ALL, LIFT_ONE][: 1 if flags else 2], whom=whom)

    scenario.project.write_plain("README.md", "An unrelated commit.")
    scenario.project.commit()
    before = everything(scenario)
    if way == "remedy":
        assert remedy in change["remedy"]
        follow(scenario)
        scenario.settle(*flags)
        assert scenario.data("db") == remedied
        return
    scenario.run(commands[way == "one"])
    scenario.apply(*flags)
    assert scenario.data("db") == lifted
    # A new record, which is all that `anchor` gets, changes no data.
    assert changed_since(before, scenario) == ({"db"} if way == "one" else shown - {"anchor"})


def test_an_unreadable_file_gets_no_command_and_its_remedy_ends_the_hold(scenario):
    scenario.abandon("db")
    scenario.project.write_plain("db.yaml", causes.BAD_SYNTAX)
    assert scenario.held("db", Hold.UNREADABLE, "db.yaml") == []
    scenario.define("db", NEW)
    scenario.settle()
    assert scenario.data("db") == NEW


def test_removing_a_guard_frees_that_secret_alone(scenario):
    for guard, label in ((SUSPEND, UNSUSPEND), (PROTECT, UNPROTECT)):
        for name in ("db", "other"):
            scenario.define(name, immutable=True, annotations=RECREATE)
        scenario.settle()
        for name in ("db", "other"):
            scenario.edit(name, annotations={guard: "true"})
            scenario.define(name, NEW, immutable=True, annotations=RECREATE)
        (command,) = labelled(scenario.apply().change("db"), scenario, label)
        scenario.run(command)
        scenario.apply()
        assert scenario.contents() == {"db": NEW, "other": OLD}
        scenario.edit("other", annotations={guard: None})


def test_the_daemons_commands_keep_an_edit_and_end_a_fight(scenario, project):
    configure_daemon(project)
    for name in ("db", "edited"):
        scenario.define(name)
    daemon = Daemon(project, "--apply")
    daemon.settle()
    for name in ["edited", *["db"] * 6]:
        scenario.edit(name, NEW)
        eventually(lambda name=name: scenario.data(name) == OLD)
    scenario.edit("db", NEW, annotations={SUSPEND: "false"})
    eventually(lambda: daemon.status().change("db")["hold"] == Hold.CONTESTED)
    (command,) = labelled(daemon.status().change("db"), scenario, STOP_RETRIES)
    scenario.run(command)
    eventually(lambda: daemon.status().change("db")["hold"] == Hold.SUSPENDED)

    def reverted():
        events = scenario.cluster.list(f"/api/v1/namespaces/{scenario.namespace}/events")
        return [it["message"] for it in events if "secret edited" in it["message"]]

    (command,) = re.findall("`(.*)`", eventually(reverted)[0])
    scenario.run(command)
    scenario.edit("edited", NEW)
    eventually(lambda: daemon.status().change("edited")["hold"] == Hold.SUSPENDED)
    assert scenario.contents() == {"db": NEW, "edited": NEW}


def test_every_format_gives_the_reach_of_its_commands(scenario, project):
    causes.deletion_limit(scenario)
    change = scenario.apply().change("cache")
    configure_daemon(project)
    daemon = Daemon(project, "--apply")
    daemon.settle()
    texts = [daemon.get(f"/?secret={scenario.namespace}/cache")[1].partition('id="opened"')[2]]
    for command in (["--once"], ["explain", f"{scenario.namespace}/cache"]):
        texts += (project.run(*command, "--output", it).stdout for it in ("text", "markdown"))
    for text in texts:
        assert "To release it" not in text
        assert all(label in text for label in change["command_labels"]), text
    assert daemon.logs("held")[0]["command_label"] == change["command_labels"][1]


def test_the_commands_of_a_diff_work_after_the_merge(scenario, project, cluster, cluster2):
    project.use(one=cluster, two=cluster2)
    scenario.configure(source={"url": None}, prune={"max_deletions": 0})
    project.config = project.repo / "reconciler.yaml"
    scenario.configure()
    scenario.abandon("db")
    project.git("branch", "before")
    project.use(one=cluster)
    flags = ("--base", "before", "--output", "json", "--config", project.config)
    result = project.run("diff", *flags)
    project.commit()

    (preview,) = labelled(result.change("db"), scenario, PREVIEW)
    assert "--allow deletion-limit" in scenario.run(preview).stdout
    refused = project.run("release", "--cluster", "two", "--config", project.config)
    assert (refused.exit_code, "--base" in refused.stderr) == (2, True)
    (release,) = re.findall("`(reconcile release.*)`", result.report["warnings"][-1]["message"])
    assert scenario.run(release).exit_code == 0
    assert scenario.contents() == scenario.contents(cluster2) == {"db": OLD}
    assert OWNER in scenario.metadata("db")["labels"]
    assert not cluster2.secret(scenario.namespace, "db")["metadata"].get("labels")


def texts_in(*folders):
    """Yields the strings of the source, less docstrings, with {} for what is filled in."""
    for path in (it for folder in folders for it in (SOURCE / folder).rglob("*.py")):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        skipped = {id(it.value) for it in nodes if isinstance(it, ast.Expr)}
        for node in (it for it in nodes if isinstance(it, ast.JoinedStr)):
            skipped.update(map(id, node.values))
            yield "".join(it.value if isinstance(it, ast.Constant) else "{}" for it in node.values)
        for node in nodes:
            if (
                isinstance(node, ast.Constant)
                and isinstance(node.value, str)
                and id(node) not in skipped
            ):
                yield node.value


def test_every_command_in_a_message_is_valid_and_writes_only_with_apply(scenario, project):
    scenario.abandon("db")
    project.commit()
    found = {it for text in texts_in(".") for it in re.findall("`(reconcile [^`{]*)`", text)}
    assert "reconcile --once --apply" in found
    for command in sorted(found, key=lambda it: "--apply" in it):
        words = shlex.split(command)[1:]
        # A bare name refers to a command, whose arguments the reader supplies.
        words += ["--help"] * (not any(it.startswith("-") for it in words))
        assert scenario.data("db") == OLD or "--apply" in command
        result = project.run(
            *words, cwd=project.repo, env={"RECONCILE_CONFIG": str(project.config)}
        )
        assert "No such" not in result.stderr, command
    assert scenario.data("db") is None


def test_every_hold_and_every_kind_of_command_is_covered_here():
    assert set(CASES) == LIFTABLE - {Hold.ROLLOUT}  # Its command is run in tests/rollout.
    assert set(Hold) - LIFTABLE == {Hold.UNREADABLE, Hold.SUSPENDED, Hold.CONTESTED}
    covered = [LIFT_ALL, LIFT_ONE, UNSUSPEND, UNPROTECT, STOP_RETRIES, PREVIEW]
    labels = {it for it in texts_in("plan", "engine", "tasks/diff") if it.startswith("To ")}
    for label in labels - {"To release {}"}:  # That one is for callers of the Python API.
        pattern = ".*".join(map(re.escape, label.split("{}")))
        assert any(re.fullmatch(pattern, it) for it in covered), label
