"""The daemon's rollouts, with the real controller manager where workloads matter."""

import itertools
from contextlib import ExitStack, closing

from sandbox.kubelet import workload_path
from sandbox.process import eventually
from sandbox.proxy import FaultProxy, Forward
from tests.daemon.receiver import Receiver
from tests.rollout.scenario import WAVES, states
from tests.support.git_servers import HttpsGit

HOUR = {"soak": "1h"}


def history(watcher):
    return [data["password"] for data in watcher.history("db")]


def test_a_good_value_passes_three_waves_and_a_bad_one_is_taken_back(apps):
    project, cluster = apps.project, apps.cluster
    apps.deploy()
    with ExitStack() as stack:
        plain, slack, host = (stack.enter_context(closing(Receiver(project.folder))) for _ in "abc")
        seen = {it: stack.enter_context(cluster.watch(apps.namespaces[it])) for it in WAVES}
        statuses = {"kind": "github", "api_url": host.url, "repository": "a/b"}
        project.configure(
            notifications=[plain.entry(), slack.entry("slack")],
            commit_status=statuses | {"token_file": host.url_file},
        )
        apps.waves(on_failure="revert")
        daemon = apps.start()
        apps.await_wave("prod", "current")

        apps.kubelet.accepts, accepts = (lambda _: False), apps.kubelet.accepts
        good = apps.push("two")
        eventually(lambda: "Deployment/web" in apps.await_wave("staging", "rolling")["reason"])
        assert apps.passwords() == ["two", "one", "one"]
        apps.kubelet.accepts = accepts
        apps.await_wave("prod", "current", revision=good)

        web = workload_path(apps.namespaces["staging"], "web")
        bad = apps.push("bad")
        # A revert would end the pass before it has removed its restart token.
        eventually(lambda: history(seen["staging"]).count("bad") == 2)
        cluster.patch(web, {"spec": {"progressDeadlineSeconds": 2}})
        entry = apps.await_wave("staging", "reverted", revision=good)
        cluster.patch(web, {"spec": {"progressDeadlineSeconds": 600}})
        for part in ("Deployment/web", f"{apps.namespaces['staging']}/db", "on staging"):
            assert part in entry["reason"]
        apps.await_running("staging", "two")
        event = plain.await_event(what="wave-reverted", wave="staging")
        assert event["commands"] == [entry["commands"][0]["command"]]
        eventually(lambda: any(event["commands"][0] in it.body["text"] for it in slack.posts))
        eventually(
            lambda: [it.body["state"] for it in host.posts if bad in it.path][-1:] == ["failure"]
        )
        assert "pending" in {it.body["state"] for it in host.posts}
        assert daemon.metric("wave_state", wave="staging", state="reverted") == 1
        assert daemon.metric("cluster_current", cluster="prod") == 1
        assert "The wave staging has reverted" in daemon.get("/")[1]
        status = project.run("status", "--url", daemon.url())
        assert (status.exit_code, event["commands"][0] in status.stdout) == (1, True)

        daemon.process.kill()
        unrelated = apps.commit("other", "api")
        apps.start()
        eventually(lambda: unrelated[:12] in apps.await_wave("staging", "reverted")["reason"])
        apps.await_wave("prod", "current", revision=apps.push("three"))
        assert list(dict.fromkeys(history(seen["prod"]))) == ["two", "three"]
        assert "bad" not in history(seen["canary"])
        # A write, and the removal of its restart token.
        assert history(seen["staging"]).count("bad") == 2


def test_a_halted_wave_names_commands_that_work_as_printed(apps):
    apps.deploy()
    apps.waves(timeout="4s")
    apps.start()
    apps.await_wave("prod", "current")
    bad = apps.push("bad")
    # A write that is merely late is shown as failed too, until it is done.
    eventually(lambda: "Deployment/web" in apps.await_wave("staging", "failed")["reason"], 60)
    entry = apps.await_wave("staging", "failed", revision=bad)
    assert "Deployment/web" in entry["reason"]
    assert apps.passwords() == ["bad", "one", "one"]
    apps.run_printed(entry, "To go on")
    apps.run_printed(apps.await_wave("canary", "failed", revision=bad), "To go back")
    apps.await_running("canary", "one")
    assert apps.passwords() == ["bad", "one", "one"]


def test_kill_9_at_each_write_of_the_state_skips_no_gate(apps):
    apps.deploy()
    apps.waves(staging={"soak": "1s"}, prod={"approval": True})
    apps.commit("two")
    started = []

    def kill():
        started[-1].kill()

    with FaultProxy(apps.cluster) as proxy:
        apps.connect(home=proxy)
        for _ in range(20):
            proxy.on(Forward(after=kill), method="PATCH")
            started.append(apps.project.spawn("--apply"))
            started[-1].wait()
            passwords, waves = apps.passwords(), apps.stored()["waves"]
            if waves["canary"]["revision"] != apps.first:
                ready = apps.kubelet.running(apps.namespaces["staging"]).values()
                assert list(ready) == [{"db/password": "two"}]
                break
            assert passwords[1:] == ["one", "one"]
        else:
            raise AssertionError("it never got past the first wave")
        apps.start()
        apps.await_wave("prod", "waiting", needs_approval=True)
    assert apps.passwords() == ["two", "two", "one"]


def test_a_soak_lists_no_workloads_and_outlasts_faults_of_the_state_and_the_config(apps):
    project, cluster = apps.project, apps.cluster
    apps.deploy()
    apps.waves(staging=HOUR)
    daemon = apps.start()
    second = apps.push("two")
    soaking = apps.await_wave("staging", "soaking", revision=second)

    mark = cluster.audit.mark()
    cluster.edit_secret(apps.namespaces["prod"], "db", labels={"by": "hand"})
    project.write_plain("README.md", "Nothing that a cluster gets")
    apps.await_wave("staging", "soaking", revision=daemon.push(), reason=soaking["reason"])
    listed = {it.resource for it in cluster.audit.since(mark) if it.verb == "list"}
    assert listed.isdisjoint({"deployments", "statefulsets", "daemonsets"})

    stored = apps.stored()
    cluster.delete(apps.state_path)
    eventually(lambda: cluster.find(apps.state_path) and apps.stored() == stored)
    apps.overwrite_state("{}")
    eventually(lambda: apps.stored() == stored)
    assert apps.passwords() == ["two", "one", "one"]

    apps.waves(
        staging={"clusters": "name in (staging, canary)", **HOUR}, canary={"clusters": "name=prod"}
    )
    apps.await_passwords("two", "two", "one")
    apps.await_wave("staging", "soaking", clusters=["canary", "staging"])
    apps.waves(staging={"soak": "1s"})
    apps.await_passwords("two", "two", "two")


def test_an_outage_a_force_push_and_a_stream_of_pushes_over_https(fleet):
    project = fleet.project
    project.apply()
    fleet.waves(staging={"soak": "1s"}, on_failure="revert", timeout="1s")
    with closing(HttpsGit(project.folder)) as host, FaultProxy(fleet.cluster) as proxy:
        host.token = None
        project.configure(source={"url": f"{host.url}/repo", "auth": {"ca_file": host.ca_file}})
        fleet.connect(staging=proxy)
        proxy.partition()
        fleet.commit("withdrawn")
        with fleet.cluster.watch(fleet.namespaces["canary"]) as canary:
            fleet.start()
            assert "unreachable" in fleet.await_wave("staging", "failed")["reason"]
            # The shallow copy of the repo has got the older commit that prod is at.
            fleet.cluster.delete_secret(fleet.namespaces["prod"], "db")
            fleet.await_passwords("one", "one", "one")
            project.git("reset", "--hard", fleet.first)
            fleet.await_wave("staging", "failed", revision=fleet.push("two"))
            proxy.heal()
            numbers = itertools.count()

            def push_and_look():
                fleet.push("value", f"other-{next(numbers)}")
                return fleet.passwords()[-1] == "two"

            eventually(push_and_look, 120, "the value to reach prod while pushes go on")
            eventually(lambda: history(canary) == ["two"])


def test_replicas_share_the_waves_and_a_survivor_goes_on_from_the_stored_state(fleet):
    project = fleet.project
    project.apply()
    leases = {"cluster": "home", "namespace": project.namespace, "lease_duration": "4s"}
    project.configure(high_availability=leases, rollout={"state": None})
    fleet.waves(staging={"soak": "1s"}, prod={"approval": True})
    leader = fleet.start()
    eventually(lambda: leader.logs("reconciled", cluster="prod"))
    follower = fleet.start()
    eventually(lambda: follower.logs("reconciled"), what="the second replica to get a cluster")
    fleet.push("two")
    for replica in (leader, follower):
        entry = fleet.await_wave("prod", "waiting", replica, needs_approval=True)
    assert fleet.passwords() == ["two", "two", "one"]
    leader.process.kill()
    fleet.run_printed(entry, "To approve it")
    eventually(lambda: states(follower.status()) == ["current"] * 3, 60)
    assert fleet.passwords() == ["two"] * 3
