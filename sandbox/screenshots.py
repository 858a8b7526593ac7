"""`python -m sandbox.screenshots`: takes the pictures in docs/images from a real daemon."""

import json
import tempfile
from pathlib import Path

import urllib3

from sandbox.browser import open_chromium
from sandbox.demo_rollout import add_orders_secret
from sandbox.demo_steps import configure
from sandbox.kubelet import Kubelet, create_workload
from sandbox.process import Service, eventually
from sandbox.story import Story, interrupt_on_stop, running_story

IMAGES = Path(__file__).resolve().parent.parent / "docs" / "images"
_WIDTH = 1100
_MARGIN = 16


def main() -> None:
    interrupt_on_stop()
    with (
        tempfile.TemporaryDirectory() as folder,
        running_story(Path(folder), workloads=True) as story,
        Kubelet(story.cluster1) as staging,
        Kubelet(story.cluster2) as prod,
    ):
        add_orders_secret(story)
        configure(story, "on_failure: revert", "on_failure: halt")
        command, log = ["reconcile", "--apply"], Path(folder) / "daemon.log"
        with Service(command, log, cwd=story.repo, env=story.environment) as daemon:
            daemon.wait_until(lambda: _wave_states(story) == ["current", "current"])
            create_workload(story.cluster1, "app", "orders", "orders", progressDeadlineSeconds=8)
            create_workload(story.cluster2, "app", "orders", "orders")
            eventually(lambda: staging.running("app") and prod.running("app"), what="the Pods")
            story.run("sops", "set", "base/orders.yaml", '["stringData"]["password"]', '"wrong"')
            story.push("Rotate the password of the orders service")
            daemon.wait_until(lambda: _wave_states(story) == ["failed", "waiting"])
            _take_pictures(story.status_url)


def _wave_states(story: Story) -> list[str]:
    try:
        status = json.loads(urllib3.request("GET", f"{story.status_url}/status").data)
    except urllib3.exceptions.HTTPError:  # It does not listen yet.
        return []
    return [wave["state"] for wave in status["rollout"]["waves"]]


def _take_pictures(url: str) -> None:
    with open_chromium() as browser:
        page = browser.new_page(viewport={"width": _WIDTH, "height": 800})
        page.goto(f"{url}/?secret=app/orders")
        page.wait_for_selector("[data-reading]", state="detached")
        for name, first, last in (
            ("stopped-rollout.png", "header", "#clusters"),
            ("secret-details.png", "#opened", "#opened"),
        ):
            start, end = (page.locator(it).bounding_box() for it in (first, last))
            assert start
            assert end
            top, bottom = max(start["y"] - _MARGIN, 0), end["y"] + end["height"] + _MARGIN
            page.screenshot(
                path=IMAGES / name,
                full_page=True,
                clip={"x": 0, "y": top, "width": _WIDTH, "height": bottom - top},
            )
            print(f"Wrote {IMAGES / name}")


if __name__ == "__main__":
    main()
