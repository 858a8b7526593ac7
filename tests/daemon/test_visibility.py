"""What operators see: logs, the page, /status, metrics, Events and `reconcile status`."""

import base64
import json
import re
import shlex
import subprocess
from pathlib import Path

from cryptography import x509
from prometheus_client.parser import text_string_to_metric_families

from sandbox.process import Port, eventually
from tests.support.daemon import http

CANARY = "canary-6f1c0e9d2b7a"
MANUAL = Path(__file__).parents[2] / "docs/reference/operating.md"


def test_no_value_gets_out_even_when_the_server_quotes_it(scenario, project, receiver):
    plain, slack = receiver(), receiver()
    project.configure(notifications=[plain.entry(), slack.entry("slack")])
    scenario.define(CANARY)
    project.write_plain("broken.yaml", f"kind: Secret\nstringData: {{a: {CANARY}\n  b: [")
    daemon = scenario.start("--log-level", "debug")
    seen = [daemon.get(path)[1] for path in ("/status", "/")]
    project.remove("broken.yaml")
    daemon.push()
    scenario.await_password(CANARY)
    scenario.edit(f"{CANARY}-by-hand")
    scenario.await_password(CANARY)
    with scenario.cluster.webhook(scenario.namespace) as webhook:
        webhook.echo()
        scenario.push(f"{CANARY}-refused")
        scenario.await_change(action="failed")
        plain.await_event(what="failed")
        eventually(lambda: scenario.events("Failed") and "Failed" in str(slack.posts))
        seen += (daemon.get(path)[1] for path in ("/status", "/metrics", "/"))
    assert daemon.logs("request")
    seen += (daemon.process.stop().output, str([scenario.events(), plain.posts, slack.posts]))
    for text in seen:
        assert CANARY not in text
        assert base64.b64encode(CANARY.encode())[:24].decode() not in text


def test_a_file_name_cannot_forge_a_log_line(scenario, project):
    forged = '\n2030-01-01T00:00:00.000Z error forged\r\x1b[2J\u2028" level="x'
    project.write_plain(f"a{forged}.yaml", "kind: Secret\nstringData: [")
    daemon = scenario.start()
    assert any("forged" in it["reason"] for it in daemon.logs("problem", level="warning"))
    assert daemon.process.stop().stdout == ""

    as_text = project.spawn("--apply")
    as_text.wait_for("reconciled")
    lines = as_text.stop().stderr.splitlines()
    assert all(re.match(r"\S+Z (info|warning) ", it) and it.isprintable() for it in lines), lines
    (line,) = {it.split(" reason=")[0].split(" ", 1)[1] for it in lines if " problem " in it}
    assert line == "warning problem"
    assert any("forged" in it for it in lines)


def test_the_page_and_status_ask_for_the_token_and_probes_do_not(scenario, project):
    project.configure(server={"listen": "0.0.0.0:0"})
    daemon = scenario.launch("--apply")
    url = daemon.url().replace("0.0.0.0", "127.0.0.1")
    warnings = [it["message"] for it in daemon.logs(level="warning")]
    assert warnings == [
        "the page and /status show Secret names to the network; set server.token_file"
    ]
    token = project.folder / "token"
    token.write_text("\ufeffsesame\r\n")
    project.configure(server={"listen": "127.0.0.1:0", "token_file": token})
    scenario.await_log("config reloaded")
    assert daemon.url() != url
    url, bearer = daemon.url(), {"Authorization": "Bearer sesame"}

    def basic(password):
        return {"Authorization": f"Basic {base64.b64encode(b'me:' + password).decode()}"}

    for path in ("/", "/status"):
        for wrong in (
            {},
            {"Authorization": "Bearer sésame"},
            {"Authorization": "Basic *"},
            basic(b""),
        ):
            code, _, headers = daemon.get(path, **wrong)
            assert (code, headers["WWW-Authenticate"].split()[0]) == (401, "Basic")
        assert daemon.get(path, **bearer)[0] == daemon.get(path, **basic(b"sesame"))[0] == 200
    assert "pass --token-file" in project.run("status", "--url", url).stderr
    asked = project.run("status", "--url", url, "--token-file", token, "--wait", project.commit())
    assert asked.exit_code == 0

    _, page, headers = daemon.get("/", **bearer)
    assert "default-src 'none'" in headers["Content-Security-Policy"]
    assert scenario.namespace in page
    assets = set(re.findall(r'(?:src|href)="/?(static/[^"]+)"', page))
    assert len(assets) == 3
    for path in (*assets, "healthz", "readyz", "metrics"):
        assert daemon.get(f"/{path}")[0] == 200
    assert daemon.get("/static/../status")[0] == daemon.get("/webhook")[0] == 404
    assert http(url + "/status", b"{}", bearer)[0] == 405
    assert http(url + "/healthz", method="HEAD")[:2] == (200, "")
    assert http(daemon.url("webhook") + "/status", headers=bearer)[0] == 404


def test_the_metrics_are_those_of_the_manual_and_name_no_secret(scenario, project):
    certificate, key = (path.read_text() for path in scenario.cluster.authority.issue())
    data = {"tls.crt": certificate, "tls.key": key}
    project.write("tls.yaml", project.secret("site-tls", data, type="kubernetes.io/tls"))
    project.configure(expiry_warning="400d")
    daemon = scenario.start()
    text = daemon.get("/metrics")[1]
    served = {
        sample.name.removeprefix("secret_reconciler_"): set(sample.labels)
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if not sample.name.startswith("process_")
    }
    section = MANUAL.read_text().split("\n## Metrics\n")[1].split("\n## ")[0]
    rows = re.findall(r"(?m)^\| ?`(\w+)` ?\|([^|]*)\|", section)
    rows = [it for it in rows if not it[0].startswith("wave_")]  # Served only with a rollout.
    assert served == {name: set(re.findall(r"`(\w+)`", labels)) for name, labels in rows}
    assert scenario.namespace not in text
    assert "site-tls" not in text

    end = x509.load_pem_x509_certificate(certificate.encode()).not_valid_after_utc
    assert daemon.metric("certificate_expiry_timestamp_seconds", cluster="one") == end.timestamp()
    assert f"site-tls expires on {end:%Y-%m-%d}" in scenario.await_log("warning")["reason"]
    assert daemon.metric("writes_total", cluster="one", action="create") == 2
    assert daemon.metric("cluster_state", cluster="one", state="ok") == 1


def test_events_report_writes_and_holds_and_how_to_keep_an_edit(scenario, project):
    """It ends with the emergency edit of docs/reference/operating.md."""
    project.configure(prune={"secrets": "delete"})
    scenario.define("doomed", "old")
    daemon = scenario.start()
    project.remove("old.yaml")
    commit = scenario.push("two")
    daemon.settle()
    scenario.edit()
    (reverted,) = eventually(lambda: scenario.events("Reverted"))
    (updated,) = eventually(lambda: scenario.events("Updated"))
    (deleted,) = scenario.events("Deleted")
    uid = scenario.cluster.secret(scenario.namespace, "db")["metadata"]["uid"]
    assert (updated["type"], updated["involvedObject"]["uid"]) == ("Normal", uid)
    assert commit[:7] in updated["message"]
    assert "password" in updated["message"]
    assert (deleted["involvedObject"]["name"], reverted["type"]) == ("old", "Warning")

    def kubectl(command):
        program, *args = shlex.split(command)
        kubeconfig = f"--kubeconfig={scenario.cluster.kubeconfig}"
        subprocess.run([program, kubeconfig, *args], check=True, timeout=60)

    kubectl(reverted["message"].split("`")[1])
    patch = json.dumps({"stringData": {"password": "emergency"}})
    kubectl(f"kubectl -n {scenario.namespace} patch secret db --type merge -p '{patch}'")
    (held,) = eventually(lambda: scenario.events("Held"))
    assert held["message"].startswith("suspended: ")
    assert scenario.password() == "emergency"
    scenario.push("emergency")
    assert daemon.settle().change("db")["action"] == "unchanged"
    kubectl(held["message"][held["message"].rindex("kubectl") :])
    scenario.edit()
    scenario.await_password("emergency")


def test_status_waits_for_the_chosen_clusters(scenario, project, proxy, cluster2):
    entries = [
        project.cluster_entry("one", proxy, labels={"env": "dev"}),
        project.cluster_entry("two", cluster2, labels={"env": "prod"}),
    ]
    project.configure(clusters=entries)
    daemon, first = scenario.start(), project.commit()

    def status(*args, env=None):
        return project.run("status", "--url", daemon.url(), "--output", "json", *args, env=env)

    with Port() as closed:
        assert status(env={"http_proxy": f"http://{closed.address}"}).exit_code == 0
        nobody = project.run("status", "--url", f"http://{closed.address}")
    assert (nobody.exit_code, "check --url" in nobody.stderr) == (1, True)
    assert status("--cluster", "three").exit_code == status("--selector", "env=qa").exit_code == 2

    proxy.partition(silent=True)
    second = scenario.push("two")
    for choice in (("--cluster", "two"), ("--selector", "env=prod")):
        result = status("--wait", second[:8], *choice)
        assert (result.exit_code, result.cluster()["revision"]) == (0, second)
    assert status("--wait", first, "--cluster", "two").exit_code == 0  # A later one will do.
    late = status("--wait", second, "--timeout", "0.3")
    assert late.exit_code == 1
    assert late.report["problems"][-1]["message"].startswith("one did not get commit")

    proxy.heal()
    assert status("--wait", second).cluster("one")["revision"] == second
    assert scenario.password() == "two"
