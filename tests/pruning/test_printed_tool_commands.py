"""The commands of sops, git and kubectl that our messages print are run as printed."""

import os
import re
import subprocess

import pytest
import yaml

from reconciler.config.webhook import read_secret
from reconciler.engine.dispatch import CHECK_WEBHOOKS
from reconciler.model.errors import ConfigError
from tests.pruning.scenario import NEW, OLD
from tests.pruning.test_printed_commands import texts_in

PATH = "my team/it's.yaml"
RUN_HERE = {
    "git add",
    "git checkout --ours -- {}",
    "git fetch --unshallow",
    "git fsck",
    "git log -p -- {}",
    "git pull --no-rebase",
    "git pull --no-rebase --unshallow origin {}",
    "git pull --no-rebase origin {}",
    "git sparse-checkout disable",
    "kubectl get mutatingwebhookconfigurations,validatingwebhookconfigurations",
    "sops --ignore-mac --rotate --in-place",
    "sops --ignore-mac --rotate --in-place {}{}",
    "sops edit {}",
}
RUN_IN_TESTS_OF_EDITING = {"git add -- {}", "git show {} > {}"}
# These name a command, and the reader supplies its arguments.
MENTIONED = {"sops", "sops decrypt", "sops edit", "sops encrypt", "sops encrypt FILE > FILE"}
MENTIONED |= {"git rev-parse", "kubectl create secret", "kubectl config view"}


def run_printed(project, text, start, *, more="", cwd=None, succeeds=True, **env):
    """Gives a shell the command in `text` that starts with `start`."""
    command = re.search(f"`({start}[^`]*)`", text)
    assert command, text
    env |= {"SOPS_AGE_KEY_FILE": project.age_key, "KUBECONFIG": project.cluster.kubeconfig}
    done = subprocess.run(
        ["sh", "-c", f"{command[1]} {more}"],
        cwd=cwd or project.repo,
        env=os.environ | env,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode == 0) == succeeds, done
    return done.stdout + done.stderr


def applied_from(project, folder):
    return project.run("--once", "--apply", "--output", "json", "--worktree", folder)


def test_the_commands_for_a_mac_mismatch_show_the_edit_and_accept_it(scenario, project):
    project.write(PATH, project.secret("db", OLD, labels={"team": "a"}))
    scenario.settle()
    project.write_plain(PATH, project.read(PATH).replace("team: a", "team: b"))
    message = scenario.apply().change("db")["reason"]
    assert "+        team: b" in run_printed(project, message, "git log")
    run_printed(project, message, "sops --ignore-mac")
    scenario.settle()
    assert (scenario.metadata("db")["labels"]["team"], scenario.data("db")) == ("b", OLD)


def test_the_command_for_a_mac_mismatch_in_a_joined_file_accepts_that_part(scenario, project):
    def encrypted(*names):
        secrets = (project.secret(it, OLD, labels={"team": it}) for it in names)
        return project.encrypt(PATH, yaml.safe_dump_all(secrets))

    first, pair = encrypted("first"), encrypted("a", "b")
    project.write_plain(PATH, f"{first}---\n{pair}")
    scenario.settle()
    pair = pair.replace("team: b", "team: c")
    project.write_plain(PATH, f"{first}---\n{pair}")
    message = scenario.apply().change("b")["reason"]
    assert "share the sops block of document 2 to a file of their own" in message
    project.write_plain(PATH, first)
    project.write_plain("pair.yaml", pair)
    run_printed(project, message, "sops --ignore-mac", more="pair.yaml")
    assert scenario.settle().actions()["b"] == "update"
    assert scenario.metadata("b")["labels"]["team"] == "c"
    assert scenario.contents() == dict.fromkeys(["first", "a", "b"], OLD)


def test_the_commands_for_files_that_set_cannot_change(scenario, project):
    generator = {"name": "db", "namespace": project.namespace, "files": ["key=app.yaml"]}
    project.configure(kustomize={"name_hash": False})
    text = yaml.dump({"resources": [PATH], "secretGenerator": [generator]})
    project.write_plain("kustomization.yaml", text)
    project.write_plain(PATH, yaml.dump(project.secret("plain", OLD)))
    whole = project.encrypt("app.yaml", "port: old\n", "--encrypted-regex", "^port$")
    project.write_plain("app.yaml", whole)

    def set_key(name):
        flags = ("--generate", "--config", project.config)
        return project.run("set", f"{project.namespace}/{name}", "key", *flags, cwd=project.repo)

    run_printed(project, set_key("plain").stderr, "sops encrypt")
    assert set_key("plain").exit_code == 0
    run_printed(project, set_key("db").stderr, "sops edit", EDITOR="sed -i s/old/new/")
    scenario.settle()
    assert scenario.data("db") == {"key": "port: new\n"}


def test_the_commands_for_a_clone_that_is_sparse_behind_or_shallow(scenario, project):
    scenario.define("db", folder="team")
    project.commit()
    project.git("branch", "other")
    clone = project.folder / "clone"
    project.write_plain("README.md", "Secrets.")
    project.commit()
    flags = ("--quiet", "--sparse", "--depth=1", "--no-single-branch")
    project.git("clone", *flags, f"file://{project.repo}", str(clone))
    run_printed(project, applied_from(project, clone).stdout, "git sparse-checkout", cwd=clone)
    scenario.define("db", NEW, folder="team")
    project.commit()
    project.git("-C", str(clone), "commit", "--allow-empty", "--message", "Not pushed")
    run_printed(project, applied_from(project, clone).stdout, "git pull", cwd=clone)
    assert (applied_from(project, clone).exit_code, scenario.data("db")) == (0, NEW)
    project.git("-C", str(clone), "switch", "--quiet", "--detach")
    scenario.define("db", OLD, folder="team")
    scenario.settle()
    run_printed(project, applied_from(project, clone).stdout, "git pull --no", cwd=clone)
    assert (applied_from(project, clone).exit_code, scenario.data("db")) == (0, OLD)

    diff = ("diff", "--base", "origin/other", "--config", project.config)
    run_printed(project, project.run(*diff, cwd=clone).output, "git fetch", cwd=clone)
    assert project.run(*diff, cwd=clone).exit_code == 0


def test_the_command_for_a_shallow_clone_of_another_branch(scenario, project):
    scenario.settle()
    project.git("switch", "--quiet", "--create", "fix")
    scenario.define("fix")
    project.commit()
    clone = project.folder / "clone"
    project.git("switch", "--quiet", "main")
    project.git("clone", "--depth=1", "--branch=fix", f"file://{project.repo}", str(clone))
    scenario.define("db")
    project.commit()
    run_printed(project, applied_from(project, clone).stdout, "git pull", cwd=clone)
    assert (applied_from(project, clone).exit_code, scenario.names()) == (0, {"db", "fix"})


def test_the_commands_for_a_conflict(scenario, project):
    def commit(data):
        project.write(PATH, project.secret("db", data))
        project.commit()

    commit(OLD)
    project.git("checkout", "--quiet", "-b", "other")
    commit({"key": "theirs"})
    project.git("checkout", "--quiet", "main")
    commit(NEW)
    versions = [project.folder / it for it in ("main~", "main", "other")]
    for file in versions:
        file.write_text(project.git("show", f"{file.name}:{PATH}") + "\n")
    (project.folder / "keyless.yaml").write_text("{}")
    flags = ("--config", project.folder / "keyless.yaml")
    refusal = project.run(*flags, "merge", *versions, PATH, cwd=project.repo).output
    run_printed(project, "`git merge other`", "git", succeeds=False)
    message = applied_from(project, project.repo).stdout
    run_printed(project, refusal, "git checkout")
    run_printed(project, message, "git add", more=".")
    assert (applied_from(project, project.repo).exit_code, scenario.data("db")) == (0, NEW)


def test_fsck_names_the_object_that_is_missing(scenario, project):
    scenario.define("db")
    project.commit()
    blob = project.git("rev-parse", "HEAD:db.yaml")
    (project.repo / ".git/objects" / blob[:2] / blob[2:]).unlink()
    result = project.run("--once", "--worktree", project.repo, "--ref", "HEAD")
    assert blob in run_printed(project, result.output, "git fsck", succeeds=False)


def test_the_options_for_a_value_of_which_flux_would_take_one_field(scenario, project):
    generator = {"name": "db", "namespace": project.namespace, "files": ["key=a.yaml"]}
    project.configure(kustomize={"name_hash": False})
    project.write_plain("kustomization.yaml", yaml.dump({"secretGenerator": [generator]}))
    everything = ("--encrypted-regex", ".*")
    project.write_plain("a.yaml", project.encrypt("a.yaml", "data: new\n", *everything))
    options = re.search("`(--input-type[^`]*)`", scenario.apply().stdout)[1].split()
    project.write_plain("a.yaml", project.encrypt("a.yaml", "new", *everything, *options))
    scenario.settle()
    assert scenario.data("db") == NEW


def test_the_command_for_an_empty_webhook_secret_makes_one(project):
    (file := project.folder / "hook.secret").touch()
    with pytest.raises(ConfigError) as refusal:
        read_secret(file)
    run_printed(project, str(refusal.value), "openssl", more="> hook.secret", cwd=project.folder)
    assert len(read_secret(file)) == 64


def test_the_command_for_a_silent_webhook_lists_it(project, cluster):
    with cluster.webhook(project.namespace, mutating=True):
        assert "mutatingwebhookconfiguration" in run_printed(project, CHECK_WEBHOOKS, "kubectl")


def test_every_command_of_another_tool_is_covered():
    pattern = r"`((?:git|sops|kubectl)\b[^`]*)`"
    found = {it for text in texts_in(".") for it in re.findall(pattern, text)}
    assert found - RUN_HERE - RUN_IN_TESTS_OF_EDITING - MENTIONED == set()
