import json
import os
import re
import signal
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import pytest

from reconciler import __version__
from reconciler.cli import output
from reconciler.cli.options import LIFTABLE_HOLDS
from reconciler.model.change import LIFTABLE
from tests.report.terminals import COLOUR, terminal

JSON = ("--output", "json")


@pytest.fixture
def ready(project):
    project.write("a.yaml", project.secret("db", {"password": "1"}))
    project.commit()
    return project


def test_exit_codes(ready):
    assert ready.preview().exit_code == 0
    assert ready.preview("--exit-code").exit_code == 3
    assert ready.apply("--exit-code").exit_code == 0
    assert ready.preview("--exit-code").exit_code == 0
    ready.write("b.yaml", ready.secret("new"), ready.secret("late", namespace="no-such-namespace"))
    assert ready.preview("--exit-code").exit_code == 1
    ready.configure(source={"url": ready.folder / "missing"})
    result = ready.preview()
    assert (result.exit_code, result.report["problems"][0]["file"]) == (1, None)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--once --watch", "--once cannot be used with --watch"),
        ("--once --output xml", "--output"),
        ("--once --config missing.yaml", "missing.yaml: No such file"),
        ("--once --config .", "Is a directory"),
        ("--once --cluster on", "there is no cluster on; try one"),
        ("--once --selector env=none", "no cluster matches"),
        ("--once --selector (", "--selector: is not a label selector"),
        ("--once --ref=-x", "--ref: must be"),
        ("--once --worktree missing", "--worktree"),
        ("plan", "run `reconcile --once`."),
        ("apply --cluster one", "run `reconcile --once --apply`."),
        ("--once --apply --dry-run", "Nothing is written without --apply"),
        ("--once --context=one", "under `clusters` in the config"),
        ("--onse", "--once"),
        ("--once release", "--once cannot be used with `release`"),
    ],
)
def test_bad_usage_exits_with_2_and_leaves_stdout_empty(project, args, message):
    result = project.run(*args.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_flags_stand_before_or_after_a_subcommand(ready, tmp_path):
    ready.apply()
    flags = ("--config", ready.config, "--cluster", "one", *JSON)
    for args in [(*flags, "release"), ("release", *flags), (*flags[:2], "release", *flags[2:])]:
        assert ready.run(*args, cwd=tmp_path).actions() == {"db": "update"}


def test_the_flag_beats_the_variable_which_beats_the_folders_file(ready, tmp_path):
    (tmp_path / "reconciler.yaml").write_text("typo: 1")
    good, bad = ({"RECONCILE_CONFIG": str(it)} for it in (ready.config, "reconciler.yaml"))
    assert "typo: is not a setting" in ready.run("--once", cwd=tmp_path).stderr
    assert ready.run("--once", cwd=tmp_path, env=good).exit_code == 0
    assert ready.run("--once", "--config", ready.config, cwd=tmp_path, env=bad).exit_code == 0


def test_with_no_config_it_uses_this_folder_this_context_and_the_keys_of_sops(ready, cluster):
    assert ready.run("--once", cwd=ready.repo).exit_code == 2
    env = {"KUBECONFIG": str(cluster.kubeconfig), "SOPS_AGE_KEY_FILE": str(ready.age_key)}
    # Other tests run as `default` too, and give this cluster other names.
    flags = ("--once", "--apply", "--allow", "wrong-cluster", *JSON)
    result = ready.run(*flags, cwd=ready.repo, env=env)
    assert result.change("db", cluster.name, ready.namespace)["action"] == "create"
    assert cluster.data(ready.namespace, "db") == {"password": "1"}
    cluster.delete_secret(ready.namespace, "db")


def test_an_overlooked_config_is_named_and_no_default_applies(ready, cluster):
    env = {"KUBECONFIG": str(cluster.kubeconfig), "SOPS_AGE_KEY_FILE": str(ready.age_key)}
    ready.write("clusters/other/a.yaml", ready.secret("misplaced"))
    for name, folder in (("reconciler.yml", "."), ("reconciler.yaml", "clusters/other")):
        ready.write_plain(name, ready.config.read_text())
        result = ready.run("--once", "--apply", cwd=ready.repo / folder, env=env)
        assert (result.exit_code, name in result.stderr) == (2, True)
    assert cluster.secrets(ready.namespace) == {}


def test_ref_and_worktree_choose_what_is_read(ready):
    first = ready.commit()
    ready.git("tag", "v1")
    ready.write("b.yaml", ready.secret("committed"))
    second = ready.commit()
    ready.write("c.yaml", ready.secret("uncommitted"))

    def read(*args):
        result = ready.run("--once", *JSON, *args)
        return result.report["revision"], sorted(result.actions())

    assert read() == (second, ["committed", "db"])
    assert read("--ref", "v1") == read("--ref", first) == (first, ["db"])
    assert read("--worktree", "repo") == (None, ["committed", "db", "uncommitted"])
    assert read("--worktree", "repo", "--ref", "HEAD~1") == (first, ["db"])


def test_a_terminal_is_told_of_edits_that_the_commit_lacks(ready, monkeypatch):
    def is_noted(*args, cwd=ready.repo):
        return "commit and push" in ready.run(*args, "--config", ready.config, cwd=cwd).stderr

    monkeypatch.setattr(output, "is_terminal", lambda _: True)
    assert not is_noted("--once")
    ready.write_plain("new.yaml", "")
    assert is_noted("--once")
    ready.git("add", "--all")
    assert is_noted("explain", "app/new")
    assert not is_noted("--once", "--worktree", ".")
    assert not is_noted("--once", cwd=ready.folder)


def test_cluster_and_selector_choose_what_is_written(ready, cluster, cluster2):
    prod = ready.cluster_entry("two", cluster2, labels={"env": "prod"})
    ready.configure(clusters=[ready.cluster_entry("one"), prod])
    assert ready.preview("--cluster", "one").cluster()["name"] == "one"
    assert len(ready.preview("--cluster", "one", "--cluster", "two").report["clusters"]) == 2
    assert ready.apply("--selector", "env=prod").cluster()["name"] == "two"
    assert cluster.data(ready.namespace, "db") is None
    assert cluster2.data(ready.namespace, "db") == {"password": "1"}


def test_the_json_report_has_its_published_shape(ready):
    ready.write("a.yaml", ready.secret("db", {"password": "1", "token": "1"}))
    ready.apply()
    ready.write("a.yaml", ready.secret("db", {"password": "2"}))
    result = ready.apply("--log-level", "debug", "--log-format", "json")
    report, revision = result.report, ready.commit()
    assert datetime.fromisoformat(report["clusters"][0].pop("last_success")).tzinfo
    change = {"namespace": ready.namespace, "name": "db", "action": "update", "adopted": False}
    keys = {"added": [], "changed": ["password"], "removed": ["token"], "foreign": []}
    change |= {"hold": None, "reason": None, "keys": keys}
    assert report == {
        "version": 1,
        "revision": revision,
        "applied": True,
        "problems": [],
        "warnings": [],
        "clusters": [{"name": "one", "state": "ok", "revision": revision, "secrets": [change]}],
    }
    assert "request" in {json.loads(line)["message"] for line in result.stderr.splitlines()}


def test_the_plan_is_plain_when_piped(ready):
    result = ready.spawn("--once", env={"TERM": "xterm"}).wait()
    assert "password" in result.stdout
    assert "\x1b" not in result.output


@pytest.mark.parametrize(("env", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_the_plan_is_coloured_on_a_terminal_unless_asked_not_to_be(ready, env, coloured):
    command, env = [sys.executable, "-m", "reconciler", "--once"], os.environ | env
    with terminal() as (stream, read_until):
        subprocess.run(
            command, cwd=ready.folder, env=env | {"TERM": "xterm"}, stdout=stream, check=True
        )
        assert bool(COLOUR.search(read_until("password"))) == coloured


def test_a_full_disk_is_not_called_a_bug(project):
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "reconciler", "check"]
        done = subprocess.run(command, cwd=project.repo, stdout=full, stderr=subprocess.PIPE)
    assert done.returncode != 0
    assert done.stderr.startswith(b"error: the disk is full")


def test_completion_and_version(project):
    for shell in ("bash", "zsh", "fish"):
        assert "_RECONCILE_COMPLETE" in project.run("completion", shell).stdout
    env = {"_RECONCILE_COMPLETE": "bash_complete", "COMP_CWORD": "2"}
    offered = project.run(env=env | {"COMP_WORDS": "reconcile --allow lo"})
    assert offered.stdout.split() == ["plain,lost-layer"]
    version = project.run("--version").stdout
    assert re.fullmatch(rf"secret-reconciler {__version__}( \(commit \w+(-dirty)?\))?\n", version)


def test_the_holds_that_allow_offers_are_the_liftable_ones():
    assert sorted(LIFTABLE_HOLDS) == sorted(LIFTABLE)


@pytest.mark.parametrize(
    "moment",
    [
        "sys.addaudithook(lambda _, args: 'click' in args[:1] and ctrl_c())",
        "atexit.register(ctrl_c)",
    ],
)
def test_ctrl_c_during_the_imports_or_the_exit_prints_no_traceback(moment):
    script = f"""
import atexit, signal, sys
from reconciler.__main__ import run
def ctrl_c(): signal.raise_signal(signal.SIGINT)
{moment}
run()"""
    ran = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, check=False)
    assert (ran.returncode in (130, -signal.SIGINT), ran.stderr) == (True, b"")
