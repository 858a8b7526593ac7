"""Clusters that break, stall, restart or stop accepting our credentials."""

import json
import threading

import psutil
import yaml

from reconciler.config.load import find_config
from reconciler.daemon.watchers.discovery import DiscoveryWatcher
from reconciler.engine.fleet import listed_clusters
from sandbox.process import eventually
from sandbox.proxy import Answer, FaultProxy
from tests.daemon.scenario import script, swap_in
from tests.support.cluster import rule

EXPIRED = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "reason": "Expired"}}


def test_watches_survive_expiry_and_a_silent_stall(scenario, project, proxy):
    project.use(one=proxy)
    project.configure(request_timeout="1s")
    scenario.start()
    for answer in (Answer(410), Answer(200, body=json.dumps(EXPIRED) + "\n")):
        eventually(lambda: proxy.open_watches == 2)
        proxy.on(answer, is_watch=True, resource="secrets")
        proxy.stall_watches()
        scenario.edit()
        seen = len(proxy.requests)
        proxy.cut_watches()
        scenario.await_password("one")
        eventually(lambda seen=seen: sum(it.is_watch for it in proxy.requests[seen:]) >= 3)

    eventually(lambda: proxy.open_watches == 2)
    proxy.stall_watches()
    scenario.edit()
    scenario.await_password("one")


def test_the_resync_finds_what_watches_never_deliver(scenario, project, proxy):
    project.use(one=proxy)
    project.configure(resync_interval="1s")
    quiet = threading.Event()
    # Each watch ends in good order, without any event.
    proxy.rule = lambda it: (quiet.wait(0.6) or Answer(200, body="")) if it.is_watch else None
    scenario.start()
    for _ in range(2):
        scenario.edit()
        scenario.await_password("one")


def test_credentials_that_may_not_watch_fall_back_on_lists(scenario, project):
    kubeconfig = scenario.cluster.kubeconfig_with([rule("get list create patch")])
    project.configure(clusters=[{"name": "one", "kubeconfig": kubeconfig}])
    scenario.start()
    scenario.await_log("cannot watch, so polling instead")
    scenario.edit()
    scenario.await_password("one")


def test_a_restarted_api_server_gets_what_it_missed(private_cluster, scenario, project):
    server = scenario.cluster = private_cluster()
    project.use(one=server)
    daemon = scenario.start()
    server.stop()
    scenario.await_state("unreachable")
    scenario.push("two")
    server.start()
    daemon.settle()
    assert scenario.password() == "two"
    scenario.edit()
    scenario.await_password("two")


def test_a_dead_and_a_silent_cluster_delay_no_other(scenario, project, cluster2):
    with FaultProxy(cluster2) as dead, FaultProxy(cluster2) as silent:
        entries = [
            project.cluster_entry("silent", silent, namespaces=[scenario.namespace]),
            project.cluster_entry("dead", dead, namespaces=["default"]),
            project.cluster_entry("one"),
        ]
        project.configure(clusters=entries, request_timeout="10m")
        dead.partition()
        daemon = scenario.launch("--apply")
        daemon.settle("one", "silent")
        silent.partition(silent=True)
        for password in ("two", "three"):
            scenario.push(password)
            scenario.await_password(password)
        scenario.edit()
        scenario.await_password("three")
        assert "cannot connect" in scenario.await_state("unreachable", "dead")["reason"]
        assert daemon.metric("cluster_current", cluster="silent") == 0
        assert (daemon.get("/healthz")[0], daemon.get("/readyz")[0]) == (200, 200)
        silent.heal()
        scenario.await_password("three", on=cluster2)


def test_a_hanging_credential_plugin_of_discovery_does_not_hold_up_the_manager(project, cluster):
    running = project.folder / "running"
    body = f"touch {running}; while test -e {running}; do sleep 0.02; done"
    user = {"exec": {"command": str(script(project.folder / "plugin", body))}}
    project.configure(
        clusters=[{"name": "mgmt", "kubeconfig": cluster.kubeconfig_for(user)}],
        discovery=[{"kind": "argocd", "from": "mgmt"}],
    )
    settings = find_config(project.config).settings
    (host,) = listed_clusters(settings)
    watcher = DiscoveryWatcher(settings, settings.discovery[0], host, lambda: None)
    watcher.loop.start()
    eventually(running.exists)
    watcher.follow(host)
    watcher.loop.stop()
    running.unlink()
    assert watcher.has_answered.wait(60)
    assert "printed no ExecCredential" in str(watcher.failure)  # And did not run out of time.


def test_outages_and_reloads_leave_no_threads_or_sockets_behind(scenario, project, proxy):
    project.use(one=proxy)
    process = psutil.Process(scenario.start().process.pid)

    def churn(number):
        project.configure(request_timeout=f"{30 + number}s", source={"timeout": f"{90 + number}s"})
        scenario.await_log("config reloaded", number + 1)
        scenario.edit()
        scenario.await_password("one")
        proxy.cut_watches()

    churn(0)
    eventually(lambda: proxy.open_watches == 2)
    threads, descriptors = process.num_threads(), process.num_fds()
    for number in range(1, 7):
        churn(number)
    eventually(lambda: proxy.open_watches == 2)

    def is_as_before():
        assert process.num_threads() <= threads + 1
        assert process.num_fds() <= descriptors + 2, process.net_connections()
        return True

    eventually(is_as_before)


def test_credentials_are_renewed_on_change_and_on_401(scenario, project, proxy):
    cluster, folder = scenario.cluster, project.folder
    rules = [rule("get list watch create patch")]

    def new_token():
        return yaml.safe_load(cluster.kubeconfig_with(rules).read_text())["users"][0]["user"][
            "token"
        ]

    def log_in_with(user):
        swap_in(folder / "kubeconfig", cluster.kubeconfig_for(user, server=proxy.url).read_text())

    def await_writes_with(token):
        def used():
            scenario.push(f"number {len(proxy.requests)}")
            daemon.settle()
            write = [it for it in proxy.requests if it.method == "PATCH"][-1]
            return (write.headers["Authorization"], write.status) == (f"Bearer {token}", 200)

        eventually(used)

    def revoke(token):
        proxy.rule = lambda it: Answer(401) if token in it.headers["Authorization"] else None

    log_in_with({"token": "expired"})
    project.configure(clusters=[{"name": "one", "kubeconfig": folder / "kubeconfig"}])
    daemon = scenario.launch("--apply")
    assert "renew them" in scenario.await_state("unreachable")["reason"]

    status = '{"status": {"token": "%s"}}'
    plugin = script(folder / "plugin", f"printf '{status}' $(cat {folder}/token)")
    exec_entry = {"apiVersion": "client.authentication.k8s.io/v1", "command": str(plugin)}
    for user in ({"tokenFile": str(folder / "token")}, {"exec": exec_entry}):
        swap_in(folder / "token", first := new_token())
        log_in_with(user)
        daemon.settle()
        await_writes_with(first)
        swap_in(folder / "token", second := new_token())
        revoke(first)
        scenario.push(second[-8:])
        assert daemon.settle().change("db")["action"] != "failed"
        assert scenario.password() == second[-8:]
