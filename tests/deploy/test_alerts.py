import json
import re
from string import Template
from urllib.parse import urlencode

import yaml

from sandbox.process import Port, Service, eventually
from tests.deploy.manifests import CONFIG
from tests.support.daemon import Daemon, configure_daemon, http

RULES = CONFIG / "monitoring/alerts.yaml"
DASHBOARD = CONFIG / "chart/files/dashboard.json"


def troubled_daemon(project, cluster, closed_port):
    """It only reports: a Secret to create, one that waits, a broken file and a dead cluster."""
    certificate, key = cluster.authority.issue()
    pair = {"tls.crt": certificate.read_text(), "tls.key": key.read_text()}
    project.write(
        "secrets.yaml",
        project.secret("tls", pair, type="kubernetes.io/tls"),
        project.secret("early", {"a": "b"}, namespace=f"{project.namespace}-missing"),
    )
    project.write_plain("clear.json", json.dumps(project.secret("clear", {"a": "b"})))
    dead = cluster.kubeconfig_for({"token": "none"}, server=f"https://{closed_port.address}")
    clusters = [*project.settings["clusters"], {"name": "dead", "kubeconfig": dead}]
    rollout = {"state": {"cluster": "one", "namespace": project.namespace}}
    configure_daemon(project, clusters=clusters, rollout=rollout)
    return Daemon(project)


def dashboard_queries(**variables):
    """Those of its panels and of its variables, as Grafana would send them."""
    text = Template(DASHBOARD.read_text()).safe_substitute(variables)
    dashboard = json.loads(text)
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    for metric, label in re.findall(r"label_values\((.*), (\w+)\)", text.replace('\\"', '"')):
        queries.append(f'{metric} and on ({label}) {{{label}!=""}}')
    assert len(queries) == len(dashboard["panels"]) + len(variables)
    return queries


def test_the_alerts_and_the_dashboard_show_a_real_daemons_faults_in_prometheus(
    project, cluster, tmp_path
):
    with Port() as closed_port, Port() as port:
        daemon = troubled_daemon(project, cluster, closed_port)
        targets = [
            {"targets": [daemon.url().removeprefix("http://")], "labels": {"namespace": "a"}}
        ]
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(RULES)],
            "scrape_configs": [{"job_name": "secret-reconciler", "static_configs": targets}],
        }
        (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))

        def ask(path):
            return json.loads(http(f"http://{port.address}/api/v1/{path}")[1])["data"]

        def raised_as_expected():
            (group,) = ask("rules")["groups"]
            assert {rule["health"] for rule in group["rules"]} == {"ok"}
            raised = {rule["name"] for rule in group["rules"] if rule["alerts"]}
            assert {name.removeprefix("SecretReconciler") for name in raised} == {
                *("ClusterUnreachable", "Drift", "Problems", "SecretsFailed", "SecretsWaiting")
            }
            return True

        command = ["prometheus", f"--web.listen-address={port.address}"]
        with Service(command, tmp_path / "prometheus.log", cwd=tmp_path) as prometheus:
            prometheus.wait_until(lambda: "ready to receive" in prometheus.log.read_text())
            eventually(raised_as_expected)
            selectors = set(re.findall(r"secret_reconciler_\w+(?:\{.*?\})?", RULES.read_text()))
            assert len(selectors) > 10
            found = {it: ask(f"query?{urlencode({'query': it})}")["result"] for it in selectors}
            assert [selector for selector, series in found.items() if not series] == []

            def the_dashboard_shows_it():
                queries = dashboard_queries(namespace="a", cluster=".*")
                empty = [
                    it for it in queries if not ask(f"query?{urlencode({'query': it})}")["result"]
                ]
                assert empty == []
                return True

            eventually(the_dashboard_shows_it)  # A rate needs two scrapes.
