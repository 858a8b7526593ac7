"""Messages to chat and to git hosts."""

from types import SimpleNamespace

import pytest

from reconciler.config.settings import Settings
from reconciler.daemon.notify import commit_status
from reconciler.daemon.notify.git_hosts import set_status
from reconciler.daemon.state import DaemonState
from reconciler.engine.fleet import Cluster, Fleet
from reconciler.model.report import ClusterReport, ClusterState, Report
from reconciler.model.target import Target
from reconciler.source.http_client import HttpFailure
from sandbox.process import eventually
from sandbox.proxy import Answer
from tests.daemon.receiver import URL_SECRET
from tests.support.daemon import WEBHOOK_SECRET
from tests.support.gitea import running_gitea


def test_each_problem_is_reported_once_when_it_starts_and_ends(scenario, project, proxy, receiver):
    plain, slack = receiver(), receiver()
    project.use(one=proxy)
    project.configure(
        notifications=[plain.entry(), slack.entry("slack")], prune={"secrets": "delete"}
    )
    scenario.define("doomed", "old")
    scenario.define("one", "api")
    daemon = scenario.start()
    project.remove("old.yaml")
    daemon.push()
    daemon.settle()

    refusal = {"kind": "Status", "reason": "Invalid", "message": "ask <!channel> & `them`"}
    proxy.on(Answer(422, body=refusal), times=None, method="PATCH", name="api")
    scenario.annotate("suspend", "true")
    scenario.edit()
    scenario.push("two", "api")
    held = plain.await_event(event="started", what="held")
    plain.await_event(event="started", what="failed")
    proxy.partition()
    scenario.await_state("unreachable")
    proxy.heal()
    scenario.await_state("ok")
    proxy.reset()
    scenario.annotate("suspend", None)
    scenario.await_password("two", "api")
    scenario.await_log("resolved", action="held")
    scenario.await_log("resolved", action="failed")
    daemon.process.stop()  # Which sends what is still being gathered.

    sent = [(it["event"], it["what"], it["name"]) for it in plain.events()]
    problems = [("held", "db"), ("failed", "api"), ("unreachable", None)]
    expected = [(event, *problem) for event in ("started", "ended") for problem in problems]
    assert sorted(sent) == sorted([("written", "delete", "old"), *expected])
    assert (held["cluster"], held["namespace"], held["hold"]) == (
        "one",
        scenario.namespace,
        "suspended",
    )
    assert "suspend-" in held["commands"][0]
    assert plain.posts[0].body["reconciler"] == project.owner

    text = "\n".join(post.body["text"] for post in slack.posts)
    for line in ("Deleted", "Held (suspended)", "Failed", "No longer failed", "Unreachable"):
        assert text.count(f"\n{line}: `one") == 1, text
    assert "&lt;!channel&gt; &amp; 'them'" in text


def test_bad_receivers_delay_nothing_and_their_urls_are_never_logged(scenario, project, receiver):
    hanging, endless, moved, flaky = receivers = [receiver() for _ in range(4)]
    hanging.answers, endless.answers = [hanging.hang], [endless.trickle]
    moved.answers, flaky.answers = [302], [503]
    project.configure(notifications=[it.entry() for it in receivers])
    good = flaky.url_file.read_text()
    flaky.url_file.unlink()
    daemon = scenario.start("--log-level", "debug")
    assert "url_file: cannot read" in scenario.await_log("warning")["reason"]
    flaky.url_file.write_text(good.replace("//", f"//user:{URL_SECRET}@"))
    assert "user name or password" in scenario.await_log("warning", 2)["reason"]
    assert daemon.status().report["warnings"]
    flaky.url_file.write_text(good)
    eventually(lambda: not daemon.status().report["warnings"])
    scenario.annotate("suspend", "true")
    scenario.edit()
    eventually(lambda: hanging.posts)
    scenario.annotate("suspend", None)
    scenario.await_password("one")

    for patient in (endless, flaky):
        patient.await_event(event="ended")
    assert flaky.posts[0].body == flaky.posts[1].body
    assert "302" in scenario.await_log("a notification was not delivered")["reason"]
    assert {post.path for post in moved.posts} == {f"/{URL_SECRET}"}
    assert daemon.metric("notifications_total", result="failure") == 1
    assert URL_SECRET not in daemon.process.stderr + daemon.get("/status")[1]


def test_a_push_to_gitea_becomes_a_secret_and_a_commit_status(scenario, project):
    with running_gitea() as gitea:
        auth = {"username": gitea.user, "token_file": gitea.token_file}
        host = {"kind": "gitea", "api_url": gitea.api_url, "token_file": gitea.token_file}
        project.configure(
            source={"url": gitea.create_repo("secrets"), "auth": auth},
            commit_status=host | {"repository": f"{gitea.user}/secrets"},
        )

        def push():
            commit = project.commit()
            gitea.push(project.repo, "secrets")
            return commit

        def status_of(commit):
            (status,) = eventually(lambda: gitea.statuses("secrets", commit))
            assert status["context"] == f"secret-reconciler/{project.owner}"
            return status["status"], status["description"]

        push()
        daemon = scenario.start("--log-level", "debug")
        gitea.add_webhook("secrets", daemon.url("webhook") + "/webhook", WEBHOOK_SECRET.decode())
        scenario.define("two")
        assert status_of(push()) == ("success", "Applied to 1 cluster")
        assert scenario.password() == "two"
        project.write_plain("db.yaml", project.read("db.yaml").replace("name: db", "name: bd"))
        state, description = status_of(push())
        assert (state, "1 problem found" in description) == ("failure", True)
        assert gitea.token not in daemon.process.stop().output


@pytest.mark.parametrize(
    ("kind", "path", "field", "bad"),
    [
        ("github", "/repos/team/secrets/statuses/", "context", "failure"),
        ("gitlab", "/projects/team%2Fsecrets/statuses/", "name", "failed"),
    ],
)
def test_commit_statuses_have_the_hosts_shape(scenario, project, receiver, kind, path, field, bad):
    host, token = receiver(), project.folder / "token"
    token.write_text("sesame\n")
    entry = {"kind": kind, "api_url": f"{host.url}/", "token_file": token}
    project.configure(commit_status=entry | {"repository": "team/secrets"})
    host.answers = [422]  # Which no retry would change.
    scenario.start()
    (post,) = eventually(lambda: host.posts)
    assert (post.path, post.headers["Authorization"]) == (path + project.commit(), "Bearer sesame")
    context = {field: f"secret-reconciler/{project.owner}"}
    context |= {"ref": "main"} if kind == "gitlab" else {}
    assert post.body == {"state": "success", "description": "Applied to 1 cluster", **context}

    scenario.annotate("suspend", "true")
    commit = scenario.push("two")
    eventually(lambda: host.posts[-1].path == path + commit)
    description = "1 Secret held, waiting or failed"
    assert [it.body for it in host.posts[1:]] == [
        {"state": bad, "description": description, **context}
    ]


@pytest.mark.parametrize(
    ("kind", "path", "authorization", "fields"),
    [
        (
            "azure-devops",
            "/My%20Team/_apis/git/repositories/db/commits/abc/statuses?api-version=7.0",
            "Basic OnNlc2FtZQ==",
            {"state": "failed", "context": {"genre": "secret-reconciler", "name": "n" * 63}},
        ),
        (
            "bitbucket",
            "/repositories/My%20Team/db/commit/abc/statuses/build",
            "Bearer sesame",
            {"state": "FAILED", "url": "https://bitbucket.org/My%20Team/db/commits/abc"},
        ),
        (
            "bitbucket-server",
            "/projects/My%20Team/repos/db/commits/abc/builds",
            "Bearer sesame",
            {"state": "FAILED", "name": f"secret-reconciler/{'n' * 63}"},
        ),
    ],
)
def test_statuses_for_azure_devops_and_bitbucket(
    receiver, tmp_path, kind, path, authorization, fields
):
    host, token = receiver(), tmp_path / "token"
    token.write_text("sesame\n")
    entry = {"kind": kind, "api_url": host.url, "repository": "My Team/db", "token_file": token}
    settings = Settings(commit_status=entry)
    arguments = settings.commit_status, settings.source, f"secret-reconciler/{'n' * 63}", "abc"
    set_status(*arguments, False, "why")
    (post,) = host.posts
    assert (post.path, post.headers["Authorization"]) == (path, authorization)
    assert post.body.items() >= (fields | {"description": "why"}).items()
    assert len(post.body.get("key", "")) == 40 * kind.startswith("bitbucket")

    host.answers = [lambda it: it.answer(203, [("Content-Type", "text/html")], b"")]
    with pytest.raises(HttpFailure, match="sign-in page"):
        set_status(*arguments, True, "")


def test_a_status_waits_for_discovery_and_is_set_again_by_a_leader_that_returns(
    project, receiver, monkeypatch
):
    monkeypatch.setattr(commit_status, "_GATHER_SECONDS", 0)
    host = receiver()
    entry = {"kind": "gitea", "api_url": host.url, "repository": "a/b", "token_file": host.url_file}
    settings = Settings(commit_status=entry)
    report = Report("abc", True, (ClusterReport("one", ClusterState.OK, "abc"),))
    store = SimpleNamespace(applying=True, report=lambda: report)
    now = SimpleNamespace()
    poster = commit_status.CommitStatus(lambda: now.state, store, lambda: now.leads, lambda _: None)

    def posts(*, is_whole=True, leads=True):
        now.leads = leads
        now.state = DaemonState(
            settings, Fleet({"one": Cluster(Target("one"), None)}, is_whole=is_whole)
        )
        poster._post()
        return len(host.posts)

    assert [posts(is_whole=False), posts(), posts(), posts(leads=False), posts()] == [0, 1, 1, 1, 2]
