"""`status --wait` on a commit that a rollout has stopped."""

import pytest

from sandbox.kubelet import workload_path

NEVER = ("--timeout", "3600")  # Longer than a test may take.


@pytest.mark.parametrize("on_failure", ["revert", "halt"])
def test_waiting_for_a_stopped_commit_fails_at_once_and_for_its_fix_succeeds(apps, on_failure):
    def wait(commit, *flags):
        return apps.project.run("status", "--url", daemon.url(), "--wait", commit, *NEVER, *flags)

    apps.deploy()
    apps.waves(on_failure=on_failure)
    daemon = apps.start()
    apps.await_wave("prod", "current")
    web = workload_path(apps.namespaces["staging"], "web")
    apps.cluster.patch(web, {"spec": {"progressDeadlineSeconds": 1}})
    bad = apps.push("bad")

    result = wait(bad, "--cluster", "prod")
    assert result.exit_code == 1
    assert f"{bad[:12]} will not reach prod, as the wave staging stopped it" in result.stdout
    assert "Deployment/web" in result.stdout
    assert wait(apps.first, "--cluster", "prod").exit_code == 0

    apps.cluster.delete(web)
    assert wait(apps.push("two"), "--cluster", "prod").exit_code == 0
    assert apps.passwords() == ["two"] * 3
