"""The part of the demo in which a Flux repo hands its Secret over. Flux itself does not run."""

import shlex
import shutil
import subprocess

from sandbox.demo_steps import console, expect, show, step
from sandbox.story import EXAMPLE, Story

DATABASE = ("billing", "database")

_DATA = {"host": "db.eu.example.com", "password": "example-billing-password"}
_FLUX_LABELS = {
    "kustomize.toolkit.fluxcd.io/name": "billing",
    "kustomize.toolkit.fluxcd.io/namespace": "flux-system",
}
_HANDOVER = """\
  patches:
    - target: {kind: Secret}
      patch: |
        apiVersion: v1
        kind: Secret
        metadata:
          name: any
          annotations:
            kustomize.toolkit.fluxcd.io/ssa: Ignore
            secret-reconciler/take-over: "true"
"""


def take_over_from_flux(story: Story) -> None:
    server, repo = story.cluster2, story.repo.parent / "flux-repo"
    shutil.copytree(EXAMPLE.with_name("flux-repo"), repo)
    environment = {key: it for key, it in story.environment.items() if key != "RECONCILE_CONFIG"}

    def run(command: str, exit_code: int = 0) -> None:
        show(command)
        done = subprocess.run(shlex.split(command), cwd=repo, env=environment, timeout=120)
        assert done.returncode == exit_code, f"`{command}` exited with {done.returncode}"

    subprocess.run(["git", "init", "--quiet"], cwd=repo, env=environment, check=True, timeout=120)
    server.create_namespace(DATABASE[0])
    made = server.create_secret(
        *DATABASE, _DATA, manager="kustomize-controller", labels=_FLUX_LABELS
    )

    step(
        "Bring a Flux repo",
        "In another repo, a Flux Kustomization gives a Secret its namespace and a variable. "
        "cluster2 has that Secret, with Flux's marks, so the reconciler holds back.",
    )
    run("reconcile init --cluster cluster2")
    run("reconcile --once", exit_code=1)

    step("Take its Secret over", "One patch tells Flux to let go. No file moves.")
    with (repo / "clusters/prod/billing.yaml").open("a") as file:
        file.write(_HANDOVER)
    run("tail -n 10 clusters/prod/billing.yaml")
    run("reconcile --once --apply")
    expect(server, DATABASE, _DATA)
    metadata = server.secret(*DATABASE)["metadata"]
    assert metadata["uid"] == made["metadata"]["uid"], "the Secret was replaced"
    assert _FLUX_LABELS.keys().isdisjoint(metadata["labels"]), "Flux's labels are still there"
    console.print("  checked  it is the same object, without Flux's labels", style="green")
