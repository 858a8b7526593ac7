import json
import os
import subprocess
from contextlib import chdir

import pytest
import yaml
from click.testing import CliRunner

from reconciler.cli import main
from tests.sops.test_external import vault, vault_server  # noqa: F401 - fixtures
from tests.support.commands import Result
from tests.support.project import Project
from tests.tasks.repos import offline


class User:
    """Someone who works in a project's checkout, with or without its private key."""

    def __init__(self, project, has_key):
        self.project = project
        self.env = {"SOPS_AGE_KEY_FILE": str(project.age_key) if has_key else None}

    def run(self, *args, stdin=None):
        settings = {key: it for key, it in self.project.settings.items() if key != "keys"}
        config = self.project.folder / "user.yaml"
        config.write_text(yaml.safe_dump(settings))
        with chdir(self.project.repo):
            words = ["--config", config, *args]
            ran = CliRunner().invoke(main, list(map(str, words)), stdin, self.env, False)
        self.printed = ran.stdout_bytes
        return Result(ran.exit_code, ran.stdout, ran.stderr)

    def attempt(self, verb, name, key, *flags, stdin=None):
        name = name if "/" in name else f"{self.project.namespace}/{name}"
        return self.run(verb, name, key, *flags, stdin=stdin)

    def set(self, name, key, value, *flags):
        raw = value.encode() if isinstance(value, str) else value
        result = self.attempt("set", name, key, "--output", "json", *flags, stdin=raw + b"\n")
        assert result.exit_code == 0, result
        return json.loads(result.stdout)

    def unset(self, name, key, *flags):
        result = self.attempt("unset", name, key, "--output", "json", *flags)
        assert result.exit_code == 0, result
        return json.loads(result.stdout)

    def get(self, name, key, *flags):
        result = self.attempt("get", name, key, *flags)
        assert result.exit_code == 0, result
        return self.printed.decode(errors="surrogateescape")

    def refused(self, verb, name, key, *flags, stdin="canary-value"):
        """Returns the message of a command that must fail and change nothing."""
        before = contents(self.project)
        result = self.attempt(verb, name, key, *flags, stdin=stdin)
        assert result.exit_code in (1, 2), result
        assert contents(self.project) == before
        assert "canary" not in result.output
        return result.stderr

    def tool(self, *command, **env):
        given = {key: it for key, it in self.env.items() if it}
        return subprocess.run(
            list(map(str, command)),
            cwd=self.project.repo,
            env=os.environ | given | env,
            capture_output=True,
            text=True,
            timeout=60,
        )

    def sops(self, *args, **env):
        done = self.tool("sops", *args, **env)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def values(self, path, document=0):
        """The `stringData` that the real sops finds."""
        return list(yaml.safe_load_all(self.sops("decrypt", path)))[document]["stringData"]


def contents(project):
    files = (it for it in project.repo.rglob("*") if it.is_file() and ".git" not in it.parts)
    return {str(it.relative_to(project.repo)): it.read_bytes() for it in files}


def amendments(project):
    return sorted(path for path in contents(project) if path.endswith(".amend.ini"))


class _Clusterless(Project):
    def cluster_entry(self, name, via=None, **fields):
        return offline(name, **fields)


@pytest.fixture
def repo(tmp_path):
    """A project with no cluster, whose namespace is `app`. Value files are encrypted whole."""
    project = _Clusterless(tmp_path, None)
    project.namespace = "app"
    return with_value_rule(project)


def with_value_rule(project):
    manifests = {"path_regex": r"\.ya?ml$", "encrypted_regex": "^(data|stringData)$"}
    rules = [rule | {"age": project.recipient} for rule in (manifests, {})]
    project.write_plain(".sops.yaml", yaml.safe_dump({"creation_rules": rules}))
    return project


@pytest.fixture
def owner(repo):
    return User(repo, has_key=True)


@pytest.fixture
def guest(repo):
    return User(repo, has_key=False)
