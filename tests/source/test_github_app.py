"""A GitHub App's tokens, from a stand-in for the API, used with the real git."""

from contextlib import closing

import pytest

from reconciler.config.source import SourceSettings
from reconciler.model.errors import SourceError
from reconciler.source.github_app import api_url_for
from reconciler.source.repository import GitSource
from sandbox.pki import Authority
from sandbox.process import eventually
from tests.support.clouds import CANARY, GitHubApi, new_rsa_key
from tests.support.daemon import Daemon, configure_daemon
from tests.support.git_servers import HttpsGit


@pytest.fixture
def github(project, tmp_path):
    """`source` is the config's section for the project's repo, behind the app's tokens."""
    project.write("a.yaml", project.secret("db", {"a": "1"}))
    project.commit()
    # Python 3.13 and later refuse such an authority by default.
    authority, key_file = Authority(tmp_path, key_usage=False), tmp_path / "app.pem"
    with (
        closing(HttpsGit(project.folder)) as git,
        GitHubApi(authority, key_file, lambda token: setattr(git, "token", token)) as api,
    ):
        git.username, api.git, ca_file = "x-access-token", git, tmp_path / "both.crt"
        ca_file.write_bytes(git.ca_file.read_bytes() + api.ca_file.read_bytes())
        api.app = {"id": 1, "installation_id": 2, "key_file": key_file, "api_url": api.url}
        api.source = {"url": f"{git.url}/repo", "auth": {"github_app": api.app, "ca_file": ca_file}}
        yield api


def fetch(github):
    with GitSource(SourceSettings(**github.source)) as source:
        return source.fetch().revision


def test_one_token_serves_git_and_commit_statuses(project, cluster, github):
    host = {"kind": "github", "api_url": github.url, "repository": "a/b"}
    configure_daemon(project, source=github.source, commit_status=host)
    daemon = Daemon(project, "--apply", "--log-level=debug")
    (status,) = eventually(lambda: github.statuses)
    assert (status["state"], len(github.tokens)) == ("success", 1)
    assert cluster.data(project.namespace, "db") == {"a": "1"}
    assert CANARY not in daemon.process.stop().output


def test_a_token_is_renewed_before_it_expires(project, github):
    github.lifetime = 3
    assert fetch(github) == project.commit()
    eventually(lambda: fetch(github) and len(github.tokens) > 1, what="a second token")


def test_a_revoked_token_is_replaced_at_the_next_fetch(project, github):
    fetch(github)
    github.git.token = "another"
    with pytest.raises(SourceError, match="GitHub App 1 was refused; install the app"):
        fetch(github)
    assert fetch(github) == project.commit()


def test_a_failed_login_names_the_app_the_cause_and_the_remedy(github, tmp_path):
    new_rsa_key(tmp_path / "other.pem")
    good = dict(github.app)
    for change, message in [
        ({"key_file": tmp_path / "other.pem"}, "App 1, installation 2, failed: .*401; check `id`"),
        ({"installation_id": 3}, "installation 3, failed: .*404; check `installation_id`"),
        ({"key_file": github.ca_file}, "key_file: .* is not an RSA private key"),
        ({"key_file": tmp_path / "missing"}, "key_file: cannot read"),
    ]:
        github.app.update(good | change)
        with pytest.raises(SourceError, match=message) as caught:
            fetch(github)
        assert "eyJ" not in str(caught.value)
    assert github.git.authorizations == []


def test_the_api_is_that_of_the_repos_host():
    hosts = ["github.com", "acme.ghe.com", "git.example.com:8443"]
    assert [api_url_for(f"https://{it}/a/b.git") for it in hosts] == [
        "https://api.github.com",
        "https://api.acme.ghe.com",
        "https://git.example.com:8443/api/v3",
    ]


def test_statuses_need_a_token_or_the_app(project):
    host = {"kind": "github", "api_url": "https://localhost", "repository": "a/b"}
    project.configure(commit_status=host)
    assert "commit_status.token_file: is required" in project.run("check").output
