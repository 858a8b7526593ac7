"""`make demo`: the real command on two real API servers. Each step checks what they then hold."""

import hashlib
import hmac
import json
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import urllib3

from sandbox.demo_rollout import stop_a_bad_password
from sandbox.demo_steps import configure, console, expect, push, run, show, step
from sandbox.demo_takeover import take_over_from_flux
from sandbox.process import Port, Service, eventually
from sandbox.servers import ApiServer
from sandbox.story import Story, interrupt_on_stop, running_story
from sandbox.tools import SandboxError

CLOUDFLARE = ("cert-manager", "cert-manager-cloudflare")
DATABASE = ("app", "database")
ISSUED, COPY = ("shop-admin", "wildcard-tls"), ("shop", "wildcard-tls")

_WEBHOOK_AND_COPIES = """
webhook: {{listen: "{address}", secret_file: ../hook.secret}}
copy_sources: ["*/*-admin/wildcard-tls"]
"""
_WILDCARD = """\
apiVersion: v1
kind: Secret
metadata:
  name: wildcard-tls
  annotations:
    secret-reconciler/namespace-selector: tenant
    secret-reconciler/copy-from: "{cluster}/{namespace}-admin/wildcard-tls"
"""


def database(password: str) -> dict[str, str]:
    return {"username": "app", "password": password}


def one_pass_at_a_time(story: Story) -> None:
    one, two = story.cluster1, story.cluster2
    by_hand, stray = one.data(*CLOUDFLARE), {"token": "example-stray-token"}
    legacy = {"legacy-password": "example-legacy-password"}

    step(
        "Preview",
        "The repo has base/, cluster1/ and cluster2/, encrypted with sops. On cluster1, someone "
        "once made cert-manager-cloudflare by hand, with a stray `token` key.",
    )
    run(story, "reconcile --once")
    expect(one, CLOUDFLARE, by_hand)
    expect(two, CLOUDFLARE, None)

    step("Apply", "The Secret is adopted where it exists, and created where it does not.")
    run(story, "reconcile --once --apply")
    expect(one, CLOUDFLARE, {"api-token": "example-cluster1-cloudflare-token"} | stray)
    expect(two, CLOUDFLARE, {"api-token": "example-cluster2-cloudflare-token"})
    expect(one, DATABASE, database("example-cluster1-password") | legacy)

    step("Rotate a value", "Only the Secret that changes is written. No value is ever printed.")
    run(story, """sops set cluster1/secrets.yaml '["stringData"]["api-token"]' '"rotated"'""")
    push(story, "Rotate the token")
    run(story, "reconcile --once --apply")
    expect(one, CLOUDFLARE, {"api-token": "rotated"} | stray)

    step("Drop a key", "A key that git drops leaves every cluster.")
    run(story, """sops unset base/secrets.yaml '["stringData"]["legacy-password"]'""")
    push(story, "Drop the legacy password")
    run(story, "reconcile --once --apply")
    for server in (one, two):
        expect(server, DATABASE, database(f"example-{server.name}-password"))

    step("Remove the unknown key", "A key that git never had leaves only when you ask for that.")
    run(story, "sed -i 's/keys: owned/keys: unknown/' reconciler.yaml")
    run(story, "reconcile --once --apply")
    expect(one, CLOUDFLARE, {"api-token": "rotated"})


class Daemon:
    def __init__(self, service: Service, webhook: str, secret: str) -> None:
        self._service, self._webhook, self._secret = service, webhook, secret
        self._told = 0

    def logged(self, message: str) -> list[dict[str, object]]:
        entries = map(json.loads, self._service.log.read_text().split("\n")[:-1])
        return [entry for entry in entries if entry["message"] == message]

    def call_webhook(self) -> None:
        """As a git host does after a push."""
        signature = hmac.new(self._secret.encode(), b"{}", hashlib.sha256).hexdigest()
        headers = {"X-Hub-Signature-256": f"sha256={signature}"}
        reply = urllib3.request("POST", self._webhook, body=b"{}", headers=headers)
        console.print(f"  webhook  {reply.status} {reply.reason}", style="dim")

    def tell_writes(self, number: int) -> None:
        """Waits for that many more in its log."""
        start, self._told = self._told, self._told + number
        eventually(lambda: len(self.logged("written")) >= self._told, what="the daemon to write")
        for entry in self.logged("written")[start : self._told]:
            facts = [
                f"{kind} {', '.join(entry[kind])}" for kind in ("added", "changed") if kind in entry
            ]
            facts += ["undoing a change made outside git"] * ("reverted" in entry)
            what = f"{entry['cluster']}: {entry['action']} {entry['secret']}"
            console.print(f"  daemon   {what} ({'; '.join(facts)})", style="yellow")


@contextmanager
def running_daemon(story: Story) -> Iterator[Daemon]:
    secret, log = secrets.token_hex(16), story.repo.parent / "daemon.log"
    (story.repo.parent / "hook.secret").write_text(secret)
    with Port() as port:
        # It hardly polls, so whatever happens is the work of the webhook or a watch.
        configure(story, "interval: 2s", "interval: 1h")
        configure(story, "\nserver:", _WEBHOOK_AND_COPIES.format(address=port.address) + "server:")
        show("reconcile --apply &")
        command = ["reconcile", "--apply", "--log-format=json"]
        with Service(command, log, cwd=story.repo, env=story.environment) as service:
            daemon = Daemon(service, f"http://{port.address}/webhook", secret)
            service.wait_until(lambda: len(daemon.logged("reconciled")) >= 2)
            yield daemon
            service.terminate()
            if code := service.wait(60):
                raise SandboxError(f"the daemon ended with code {code}")


def issue_certificate(server: ApiServer) -> dict[str, str]:
    """As cert-manager would."""
    certificate, key = server.authority.issue("*.shop.example.com")
    data = {"tls.crt": certificate.read_text(), "tls.key": key.read_text()}
    if server.secret(*ISSUED):
        server.edit_secret(*ISSUED, data, manager="cert-manager")
    else:
        server.create_secret(*ISSUED, data, manager="cert-manager", type="kubernetes.io/tls")
    return data


def unattended(story: Story) -> None:
    one, two = story.cluster1, story.cluster2

    step("Run the daemon, and push", "The git host's webhook makes it fetch at once.")
    with running_daemon(story) as daemon:
        run(story, """sops set cluster2/secrets.yaml '["stringData"]["api-token"]' '"pushed"'""")
        push(story, "Rotate the other token")
        daemon.call_webhook()
        daemon.tell_writes(1)
        expect(two, CLOUDFLARE, {"api-token": "pushed"})

        step("Edit a Secret by hand", "The daemon watches each cluster, and puts it right.")
        edit = """'{"stringData": {"password": "oops"}}'"""
        run(story, f"kubectl --context cluster1 -n app patch secret database -p {edit}")
        daemon.tell_writes(1)
        expect(one, DATABASE, database("example-cluster1-password"))

        step(
            "Copy a wildcard certificate",
            "On each cluster a certificate is issued in shop-admin, and the ingress needs it in "
            "shop. One definition serves every namespace with the label `tenant`.",
        )
        for server in (one, two):
            server.create_namespace("shop-admin")
            server.create_namespace("shop", {"tenant": "shop"})
        issued = {server: issue_certificate(server) for server in (one, two)}
        (story.repo / "base/wildcard.yaml").write_text(_WILDCARD)
        run(story, "cat base/wildcard.yaml")
        push(story, "Give each tenant its certificate")
        daemon.call_webhook()
        daemon.tell_writes(2)
        for server, data in issued.items():
            expect(server, COPY, data)

        step("Renew it", "cluster1's certificate is issued anew. The copy follows, with no commit.")
        renewed = issue_certificate(one)
        daemon.tell_writes(1)
        expect(one, COPY, renewed)


def main() -> None:
    interrupt_on_stop()
    console.print("Starting two real API servers, cluster1 and cluster2...")
    try:
        with running_story(Path.cwd(), workloads=True) as story:
            one_pass_at_a_time(story)
            unattended(story)
            stop_a_bad_password(story)
            take_over_from_flux(story)
    except KeyboardInterrupt:
        print("\nStopped, and cleaned up.", file=sys.stderr)
        sys.exit(130)
    except (AssertionError, SandboxError, subprocess.SubprocessError) as error:
        sys.exit(f"The demo failed: {error}")
    console.print("\nAll checks passed, and all is cleaned up. To try it yourself: make sandbox")


if __name__ == "__main__":
    main()
