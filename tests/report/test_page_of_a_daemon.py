"""The page in Chromium, served by a real daemon on real API servers."""

import base64
import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from sandbox.kubelet import create_workload
from sandbox.process import eventually
from tests.daemon.scenario import Scenario, swap_in
from tests.follow.repos import flux_object, write
from tests.report.tabs import let_it_refresh, row_names, strict_tab

pytestmark = pytest.mark.browser


@pytest.fixture
def scenario(project):
    return Scenario(project)


@pytest.fixture
def page(browser, scenario):
    def is_own(url):
        return urlsplit(url).netloc.endswith(urlsplit(scenario.daemon.url()).netloc)

    with strict_tab(browser, is_own) as tab:
        yield tab


def push(scenario, message):
    commit = scenario.project.commit(message)
    scenario.daemon.push()
    scenario.daemon.settle()
    return commit[:12]


def test_each_change_names_the_commit_that_made_it(page, scenario, project):
    daemon = scenario.start()
    scenario.define("two")
    first = push(scenario, "Rotate once")
    project.write_plain("README.md", "Hello")
    readme = push(scenario, "Add a README")
    scenario.define("three")
    second = project.commit("Rotate twice")[:12]
    project.write_plain("README.md", "Hello again")
    head = push(scenario, "Reword the README")  # One fetch brings both commits.
    scenario.edit()
    scenario.await_log("written", reverted=True)

    page.goto(daemon.url())
    expect(page.locator(".batch > p")).to_have_text(
        [
            f"Drift repaired, at {head} Reword the README",
            f"{second} Rotate twice",
            f"{first} Rotate once",
            re.compile("First pass, at"),
        ]
    )
    expect(page.locator("#commits .revision")).to_contain_text([head, second, readme, first])
    expect(page.locator("#commits .reach")).to_have_text(["reached 1 of 1"] * 5)

    scenario.define("bad")
    bad = push(scenario, "Rotate wrongly")
    project.git("reset", "--hard", head)
    push(scenario, "Nothing to commit")
    let_it_refresh(page)
    expect(page.locator(".batch > p")).to_contain_text(
        [f"After a force-push, at {head} Reword the README", f"{bad} removed by a force-push"]
    )


def test_a_large_rotation_is_grouped_and_follows_the_filter(page, scenario, project, cluster2):
    def define(value):
        project.write("all.yaml", *(project.secret(f"s{n:03}", {"key": value}) for n in range(150)))

    project.use(one=project.cluster, two=cluster2)
    daemon = scenario.start()
    define("new")
    commit = push(scenario, "Add many")

    page.goto(daemon.url())
    batch = page.locator(".batch", has_text=commit)
    batch.get_by_text("150 Secrets on one, two").click()
    expect(batch.locator(".name")).to_have_count(25)
    expect(batch).to_contain_text("and 125 more")
    page.get_by_role("searchbox").fill("/s149")
    expect(page.locator("#recent .write")).to_have_text([re.compile(r"/s149.*on one, two", re.S)])
    page.get_by_role("combobox", name="Cluster").select_option("two")
    expect(page.locator("#recent .write")).to_have_text([re.compile(r"/s149.*on two", re.S)])


def test_a_healthy_secret_shows_all_but_its_values(page, scenario, project, cluster):
    certificate = cluster.authority.issue()[0].read_text()
    project.remove("db.yaml")
    flux = {"path": "cluster", "follow": "flux"}
    project.configure(layers=[{"path": "base"}, {"path": "prod"}, flux])
    variables = {"substituteFrom": [{"kind": "Secret", "name": "vars"}]}
    delivery = flux_object("mail", namespace=project.namespace, postBuild=variables)
    write(project, "cluster/apps.yaml", delivery)
    write(project, "apps/mail/smtp.yaml", project.secret("smtp", {"password": "${TOKEN}"}))
    derived = {"secret-reconciler/substitute-from": "db"}
    project.write("base/url.yaml", project.secret("url", {"u": "${password}"}, annotations=derived))
    project.write("base/db.yaml", project.secret("db", {"ca.crt": certificate, "password": "old"}))
    project.write("prod/db.yaml", project.secret("db", {"password": "the-value"}))
    commit = project.commit("Define the database")[:12]
    project.write_plain("README.md", "Hello")
    cluster.create_secret(project.namespace, "vars", {"TOKEN": "the-value"})
    project.apply()  # So the daemon itself writes nothing.
    create_workload(cluster, project.namespace, "web", "db")
    cluster.create_secret(project.namespace, "foreign", {"hidden-key": "x"})
    daemon = scenario.start()

    page.goto(daemon.url())
    row_names(page).filter(has_text="/db").click()
    opened = page.locator("#opened")
    expect(opened.locator(".keys li")).to_have_text(
        [re.compile(r"ca\.crt\s*base/db\.yaml · expires \d{4}-"), "passwordprod/db.yaml"]
    )
    expect(opened).to_contain_text(f"Last commit to its files: {commit} Define the database")
    expect(opened).to_contain_text("in syncon one")
    expect(opened).to_contain_text("Deployment/webby envFrom")
    for value in ("the-value", base64.b64encode(b"the-value").decode(), certificate.split("\n")[1]):
        assert value not in page.content()

    for name, source in (
        ("url", "References in its values are filled from db."),
        ("smtp", f"layer cluster → Kustomization {project.namespace}/mail"),
    ):
        page.goto(f"{daemon.url()}/?secret={project.namespace}/{name}")
        expect(opened).to_contain_text(source)
        assert "the-value" not in page.content()
    expect(opened).to_contain_text(re.compile(r"The variable TOKEN comes from .*/vars"))

    page.goto(f"{daemon.url()}/?secret={project.namespace}/foreign")
    expect(opened).to_contain_text("No cluster reports this Secret")
    assert "hidden-key" not in page.content()


def test_a_deletion_is_pending_without_apply_and_gone_with_it(page, scenario, project):
    project.configure(prune={"secrets": "delete"})
    scenario.define("one", "old")
    project.apply()
    project.remove("old.yaml")
    scenario.edit()
    scenario.launch().settle()

    page.goto(scenario.daemon.url())
    expect(page.locator("h1")).to_have_text("1 of 1 cluster is out of sync")
    expect(page.locator("#clusters li")).to_contain_text("2 Secrets differ from the newest commit")
    expect(page.locator("tbody .word")).to_have_text(["to delete", "to update"])
    expect(page.locator(".reach").first).to_have_text("compared on 1 of 1 · 1 not in sync")

    page.goto("about:blank")
    page.goto(scenario.start().url())
    expect(page.locator("#recent .badge")).to_contain_text(["deleted"])
    expect(row_names(page)).to_have_text([f"{project.namespace}/db"])
    expect(page.locator("#matches")).to_have_text("1 Secret on 1 cluster")
    expect(page.locator("#clusters li")).to_contain_text("1 Secret ")


def test_suspended_unreachable_and_stopped_are_not_called_in_sync(page, scenario, project, proxy):
    project.use(one=proxy)
    daemon, headline = scenario.start(), page.locator("h1")
    page.goto(f"{daemon.url()}/?q=db")
    expect(headline).to_have_text("The cluster is in sync")

    scenario.annotate("suspend", "true")
    scenario.await_change(reason="it is suspended")
    let_it_refresh(page)
    expect(headline).to_have_text("1 Secret is suspended")
    expect(page.locator("tbody td")).to_have_text(["‖suspended"])
    expect(page.locator("#clusters .badge")).to_contain_text("partly suspended")

    proxy.partition()
    scenario.push("one", "other")
    scenario.await_state("unreachable")
    let_it_refresh(page)
    expect(page.locator("#unknown")).to_contain_text("one are unknown, because it is unreachable")
    expect(page.locator("#secrets")).not_to_contain_text("No Secret")

    daemon.process.kill()
    let_it_refresh(page)
    expect(page.get_by_role("alert")).to_contain_text("not answering")
    expect(headline).to_have_text("The current state is unknown")


def test_a_token_in_the_url_works_until_it_is_rotated(page, scenario, project):
    token = project.folder / "token"
    token.write_text("first-token")
    project.configure(server={"token_file": token})
    scenario.define("one", "edited", labels={"team": "before"})
    project.write_plain("edited.yaml", project.read("edited.yaml").replace("before", "after"))
    daemon = scenario.launch("--apply")
    scenario.await_log("reconciled")

    page.goto(daemon.url().replace("//", "//user:first-token@"))
    page.get_by_role("searchbox").fill("/db")
    expect(page).to_have_url(re.compile("q=%2Fdb"))
    expect(page.get_by_role("status")).to_have_text("1 Secret on 1 cluster")
    command = page.locator("#attention .inline-command").first
    command.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("status")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "git log -p -- edited.yaml"
    expect(page.locator("#attention")).not_to_contain_text("`")

    swap_in(token, "second-token")
    eventually(lambda: daemon.get("/", Authorization="Bearer first-token")[0] == 401)
    let_it_refresh(page)
    expect(page.get_by_role("alert")).to_contain_text("no longer accepts your token")
    expect(page.locator("h1")).to_have_text("The current state is unknown")
