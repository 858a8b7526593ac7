"""The commands of our own that messages print with arguments are run as printed."""

import re
import shlex

import pytest
import yaml
from pyrage import x25519

from tests.editing.conftest import User, contents
from tests.pruning.scenario import OLD
from tests.pruning.test_printed_commands import texts_in

PATH = "my team/it's.yaml"


@pytest.fixture
def user(project):
    for path, name in ((PATH, "db"), ("other.yaml", "other")):
        project.write(path, project.secret(name, OLD))
    project.commit()
    return User(project, has_key=True)


def printed(text, start):
    command = re.search(f"`({start}[^`]*)`", text)
    assert command, text
    return shlex.split(command[1].removeprefix("reconcile "))


def test_rekey_changes_the_file_that_it_names_and_no_other(project, user):
    def allow(*others):
        rule = {"encrypted_regex": "^stringData$", "age": ",".join([project.recipient, *others])}
        project.write_plain(".sops.yaml", yaml.safe_dump({"creation_rules": [rule]}))

    def follow(cause):
        def advice():
            warnings = user.run("check", "--output", "json").report["warnings"]
            return [it["message"] for it in warnings if it["file"] == PATH]

        (message,), before = advice(), contents(project)
        assert cause in message
        assert user.run(*printed(message, "reconcile rekey")).exit_code == 0
        assert [path for path, it in contents(project).items() if it != before[path]] == [PATH]
        project.commit()
        assert (advice(), user.values(PATH)) == ([], OLD)

    allow(str(x25519.Identity.generate().to_public()))
    follow("its recipients differ")
    allow()
    user.sops("updatekeys", "--yes", PATH)
    project.commit()
    follow("has had its data key")


def test_explain_says_why_get_and_audit_find_nothing(project, user):
    project.write(
        PATH, project.secret("db", OLD, annotations={"secret-reconciler/clusters": "a=b"})
    )
    project.commit()
    name = f"{project.namespace}/db"
    for command in (["get", name, "key"], ["audit", f"{name}-2"]):
        refusal = user.run(*command)
        assert refusal.exit_code != 0
        explained = user.run(*printed(refusal.stderr, "reconcile explain"))
        assert ("a=b" if command[0] == "get" else f"{name}-2") in explained.output


def test_the_option_for_an_empty_value_sets_one(user):
    refusal = user.refused("set", "db", "key", stdin="")
    assert user.attempt("set", "db", "key", *printed(refusal, "--from-file")).exit_code == 0
    assert user.values(PATH) == {"key": ""}


def test_the_first_command_after_init_creates_a_secret(project, tmp_path):
    env = {"SOPS_AGE_KEY_FILE": str(project.age_key), "KUBECONFIG": str(project.cluster.kubeconfig)}

    def run(*args):
        result = project.run(*args, cwd=tmp_path, env=env)
        assert result.exit_code == 0, result
        return result.stdout

    assert "Created: the Secret default/db" in run(*printed(run("init"), "reconcile set"))
    assert run("get", "default/db", "password").isalnum()


def test_every_command_of_ours_with_a_filled_in_argument_is_run_here():
    found = {it for text in texts_in(".") for it in re.findall("`(reconcile [^`]*{}[^`]*)`", text)}
    assert found == {"reconcile explain {}", "reconcile rekey {}"}
