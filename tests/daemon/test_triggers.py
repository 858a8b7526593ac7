"""How commits reach the clusters, and what stays in force when they cannot."""

from sandbox.process import eventually
from sandbox.proxy import Answer
from tests.daemon.scenario import Gate, script
from tests.support.git_servers import new_ssh_key


def test_polling_finds_commits_and_force_pushes_and_rewrites_nothing_else(scenario, project):
    project.configure(source={"url": project.repo.as_uri(), "interval": "200ms"}, webhook=None)
    scenario.define("kept", "other")
    daemon = scenario.start()
    first, other = project.commit(), scenario.cluster.secret(scenario.namespace, "other")
    scenario.define("two")
    project.commit()
    scenario.await_password("two")

    scenario.define("rewritten")
    project.git("add", "--all")
    project.git("commit", "--amend", "--message", "Rewrite history")
    scenario.await_password("rewritten")
    project.git("reset", "--hard", first)
    scenario.await_password("one")

    scenario.define("uncommitted")
    fetches = daemon.metric("fetches_total", result="success")
    eventually(lambda: daemon.metric("fetches_total", result="success") > fetches + 1)
    assert scenario.password() == "one"
    assert scenario.cluster.secret(scenario.namespace, "other") == other


def test_a_burst_of_pushes_becomes_one_write(scenario, project, proxy):
    project.use(one=proxy)
    daemon = scenario.start()
    assert daemon.hook(b"another secret") == 401
    assert daemon.metric("fetches_total", result="success") == 1

    gate = Gate(proxy, "PATCH")
    scenario.push("two")
    with gate:
        commits = [scenario.push(f"burst {number}") for number in range(4)]
        scenario.await_log("fetched", revision=commits[-1])
    daemon.settle()
    assert scenario.password() == "burst 3"
    assert daemon.metric("writes_total", cluster="one", action="update") == 2


def test_a_failed_write_is_retried_until_a_newer_commit_supersedes_it(scenario, project, proxy):
    project.use(one=proxy)
    daemon = scenario.start()
    proxy.on(Answer(422), method="PATCH")
    scenario.push("two")
    scenario.await_password("two")

    refused = "cmVmdXNlZA=="
    proxy.rule = lambda it: Answer(422) if refused.encode() in it.body else None
    scenario.push("refused")
    assert daemon.settle().change("db")["action"] == "failed"
    scenario.push("three")
    daemon.settle()
    proxy.reset()
    scenario.edit()
    scenario.await_password("three")
    assert not [it for it in proxy.requests if refused.encode() in it.body]


def test_only_changed_files_are_decrypted(scenario, project, cluster2):
    calls = project.folder / "calls"
    command = script(project.folder / "key", f"echo >> {calls}; cat {project.age_key}")
    project.configure(keys=None)
    project.use(one=scenario.cluster, two=cluster2)
    scenario.define("kept", "other")
    daemon = scenario.start(env={"SOPS_AGE_KEY_CMD": str(command)})
    assert calls.read_text() == "\n"

    scenario.edit()
    scenario.await_password("one")
    project.write_plain("README.md", "No Secret changes.")
    project.git("mv", "other.yaml", "moved.yaml")
    daemon.push()
    daemon.settle()
    project.configure(expiry_warning="1d")
    scenario.await_log("config reloaded")
    assert calls.read_text() == "\n"

    scenario.push("two")
    daemon.settle()
    assert (scenario.password(on=cluster2), calls.read_text()) == ("two", "\n\n")


def test_writes_wait_for_the_first_fetch_and_then_outlast_an_outage(scenario, project, git_host):
    git_host.stop()
    daemon = scenario.launch("--apply")
    scenario.await_problem("the server is unreachable")
    assert (daemon.get("/healthz")[0], daemon.get("/readyz")[0]) == (200, 503)
    assert daemon.status().cluster()["state"] == "pending"
    assert scenario.cluster.secrets(scenario.namespace) == {}

    git_host.start()
    daemon.settle()
    git_host.stop()
    scenario.push("two")
    scenario.await_problem("the server is unreachable")
    project.configure(source={"interval": "2h"})  # Which is no reason to drop the commit.
    scenario.await_log("config reloaded")
    scenario.edit()
    scenario.await_password("one")
    assert (daemon.get("/readyz")[0], daemon.metric("source_up")) == (200, 0)

    git_host.start()
    daemon.hook()
    scenario.await_password("two")
    eventually(lambda: not scenario.problems())


def test_a_key_that_was_out_of_reach_is_asked_for_again_while_git_is_down(
    scenario, project, git_host
):
    up = project.folder / "up"
    command = script(project.folder / "key", f"test -e {up} && cat {project.age_key}")
    project.configure(keys=None)
    daemon = scenario.start(env={"SOPS_AGE_KEY_CMD": str(command)})
    scenario.await_change(hold="unreadable")
    git_host.stop()
    up.touch()
    daemon.hook()
    scenario.await_password("one")


def test_an_untrusted_commit_is_reported_and_the_last_trusted_one_stays(scenario, project):
    key, signers = project.folder / "ops", project.folder / "signers"
    signers.write_text(f"ops@example.com {new_ssh_key(key)}\n")
    for setting in (("gpg.format", "ssh"), ("user.signingKey", key), ("commit.gpgSign", "true")):
        project.git("config", *setting)
    project.configure(source={"verify": {"allowed_signers_file": signers}})
    daemon, trusted = scenario.start(), project.commit()

    project.git("config", "commit.gpgSign", "false")
    scenario.await_problem(f"commit {scenario.push('unsigned')} is not trusted")
    scenario.edit()
    scenario.await_password("one")
    assert daemon.status().report["revision"] == trusted

    project.git("config", "commit.gpgSign", "true")
    scenario.push("signed")
    scenario.await_password("signed")
    eventually(lambda: not scenario.problems())


def test_no_pass_deletes_what_a_newer_commit_has_restored(scenario, project, proxy):
    project.use(one=proxy)
    project.configure(prune={"secrets": "delete"})
    scenario.define("kept", "other")
    daemon = scenario.start()
    uid = scenario.cluster.secret(scenario.namespace, "other")["metadata"]["uid"]
    first, second = Gate(proxy, "PATCH"), Gate(proxy, "DELETE")
    scenario.push("two")
    with first:  # The pass after one that was cut short may write, whatever arrives.
        project.remove("other.yaml")
        scenario.await_log("fetched", revision=daemon.push())
    with second:
        scenario.await_log("fetched", revision=scenario.push("kept", "other"))
    daemon.settle()
    assert scenario.cluster.secret(scenario.namespace, "other")["metadata"]["uid"] == uid
