"""The demo's story of a rollout: a bad password is stopped in the first wave, and taken back."""

import json
import subprocess

from sandbox.demo_steps import configure, console, expect, push, run, show, step
from sandbox.kubelet import Kubelet, create_workload
from sandbox.process import Service, eventually
from sandbox.story import Story

_SECRET = ("app", "orders")
_MANIFEST = """\
apiVersion: v1
kind: Secret
metadata:
  name: orders
  namespace: app
  annotations: {secret-reconciler/restart: "true"}
stringData: {password: example-orders-password}
"""
_SETTINGS = """
restart_workloads: true
rollout:
  state: {cluster: cluster1, namespace: app}
  waves:
    - {name: staging, clusters: "name=cluster1"}
    - {name: prod, clusters: "name=cluster2"}
  on_failure: revert
"""


def add_orders_secret(story: Story) -> None:
    """Configures two waves, and pushes the Secret that they roll out."""
    configure(story, "\nserver:", f"{_SETTINGS}server:")
    configure(story, "interval: 1h", "interval: 1s")
    (story.repo / "base/orders.yaml").write_text(_MANIFEST)
    story.run("sops", "encrypt", "--in-place", "base/orders.yaml")
    story.push("Add the password of the orders service")


def stop_a_bad_password(story: Story) -> None:
    staging, prod, good = story.cluster1, story.cluster2, {"password": "example-orders-password"}

    def wave_is(index: int, state: str) -> bool:
        entries = map(json.loads, log.read_text().split("\n")[:-1])
        wanted = ("staging", "prod")[index], state
        return any((it.get("wave"), it.get("state")) == wanted for it in entries)

    def runs_well() -> bool:
        pods = staging.list("/api/v1/namespaces/app/pods")
        given = list(kubelet.running("app").values())
        return len(pods) == 1 and given == [{"orders/password": good["password"]}]

    step(
        "Stop a bad password",
        "cluster1 is staging, and cluster2 is prod. A Deployment in staging crashes on a wrong "
        "password; a stand-in for the kubelet plays its Pods. Prod waits for staging.",
    )
    console.print(_SETTINGS.lstrip(), style="dim")
    add_orders_secret(story)
    show("reconcile --apply &")
    command, log = ["reconcile", "--apply", "--log-format=json"], story.repo.parent / "rollout.log"
    with (
        Kubelet(staging) as kubelet,
        Service(command, log, cwd=story.repo, env=story.environment) as daemon,
    ):
        daemon.wait_until(lambda: wave_is(1, "current"))
        create_workload(staging, "app", "orders", "orders", progressDeadlineSeconds=4)
        eventually(runs_well, what="the Deployment to start")
        untouched = prod.secret(*_SECRET)

        run(story, """sops set base/orders.yaml '["stringData"]["password"]' '"wrong"'""")
        push(story, "Rotate the password, with a typo")
        daemon.wait_until(lambda: wave_is(0, "reverted"))
        show("reconcile rollout status")
        status = ["reconcile", "rollout", "status"]
        subprocess.run(status, cwd=story.repo, env=story.environment, check=False, timeout=120)
        expect(staging, _SECRET, good)
        eventually(runs_well, what="the Deployment to recover")
        console.print(
            "  checked  cluster1: Deployment/orders runs on the old password", style="green"
        )
        assert prod.secret(*_SECRET) == untouched, "the wrong password reached cluster2"
        console.print("  checked  cluster2: app/orders was never written", style="green")
