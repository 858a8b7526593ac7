import os
import subprocess

import pytest
from pyrage import x25519


class Team:
    """A repo whose `.sops.yaml` names the owner and two more people."""

    def __init__(self, project):
        self.project = project
        self.keys = {name: x25519.Identity.generate() for name in ("alice", "bob", "eve")}
        self.allow("alice", "bob")

    def public(self, name):
        return str(self.keys[name].to_public())

    def allow(self, *names):
        """Alice is named by an anchor, and the others by a comment."""
        lines = [f"{self.project.recipient}  # owner"]
        lines += (
            f"&alice {self.public(it)}" if it == "alice" else f"{self.public(it)}  # {it}"
            for it in names
        )
        rule = "creation_rules:\n- encrypted_regex: ^(data|stringData)$\n  key_groups:\n  - age:\n"
        self.project.write_plain(".sops.yaml", rule + "".join(f"    - {it}\n" for it in lines))

    def sops(self, *args, key=None, check=True):
        identity = str(self.keys[key]) if key else self.project.age_key.read_text()
        done = subprocess.run(
            ["sops", *args],
            cwd=self.project.repo,
            env=os.environ | {"SOPS_AGE_KEY": identity},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0 or not check, done.stderr
        return done

    def set(self, path, key, value):
        self.sops("set", path, f'["stringData"]["{key}"]', f'"{value}"')

    def run(self, *args):
        return self.project.run(*args, "--config", self.project.config, cwd=self.project.repo)

    def audit(self, *args):
        result = self.run("audit", "--output", "json", *args)
        assert result.exit_code == 0, result
        return {f"{it['name']}.{it['key']}": it for it in result.report["keys"]}


@pytest.fixture
def team(project):
    team = Team(project)
    project.write("db.yaml", project.secret("db", {"user": "canary-user", "password": "canary-1"}))
    project.write("api.yaml", project.secret("api", {"token": "canary-token"}))
    team.first = project.commit()
    return team
