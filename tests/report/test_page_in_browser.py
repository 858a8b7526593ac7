import re
from dataclasses import replace
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from reconciler.model.change import Action
from reconciler.model.commit import Commit
from reconciler.model.rollout import RolloutReport, WaveCommand, WaveReport, WaveState
from reconciler.report.escape import printable
from reconciler.report.page import FleetState, RecentChange
from reconciler.report.page.state import (
    GitDefinition,
    Key,
    LiveSecret,
    Lookup,
    SecretDetails,
    Workload,
)
from tests.report.samples import (
    AWKWARD,
    COMMIT,
    NOON,
    OLDER,
    change,
    cluster,
    fleet,
    held,
    report,
    saying,
    varied,
)
from tests.report.site import Site
from tests.report.tabs import let_it_refresh, row_names, strict_tab

pytestmark = pytest.mark.browser

# The lowest contrast of any visible text against what lies behind it, by WCAG's formula.
WORST_CONTRAST = """() => {
  const pixel = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
  const luminance = (colours) => {
    for (const colour of colours) { pixel.fillStyle = colour; pixel.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...pixel.getImageData(0, 0, 1, 1).data].map((v) => v / 255)
      .map((v) => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (e) => e ? [...behind(e.parentElement), getComputedStyle(e).backgroundColor] : [];
  return Math.min(...[...document.querySelectorAll("body *")]
    .filter((e) => e.checkVisibility() && e.firstChild?.data?.trim())
    .map((e) => luminance([getComputedStyle(e).color]) / luminance(behind(e)))
    .map((ratio) => Math.max(ratio, 1 / ratio)));
}"""
# Whether no text is clipped, by its header's cell or by the element around it.
ALL_IN_THEIR_CELLS = """(parts) => parts.every((part) => {
  const inner = part.getBoundingClientRect();
  return inner.width > 2 && [part.parentElement, part.closest("th")].every((around) => {
    const outer = around.getBoundingClientRect();
    return inner.left >= outer.left - 1 && inner.right <= outer.right + 1
      && inner.top >= outer.top - 1 && inner.bottom <= outer.bottom + 1;
  });
})"""


@pytest.fixture
def site():
    with Site(FleetState(varied())) as served:
        yield served


@pytest.fixture
def page(browser, site):
    with strict_tab(browser, lambda url: url.startswith(site.url)) as tab:
        yield tab


def test_it_is_filtered_and_opened_by_keyboard_alone(page, site):
    page.goto(site.url)
    for key in ("Tab", "Enter", "Tab"):
        page.keyboard.press(key)
    page.keyboard.type("app")
    expect(row_names(page)).to_have_count(7)
    page.keyboard.press("Tab")
    page.keyboard.type("u")
    expect(row_names(page)).to_have_text(["app/db"])
    expect(page.get_by_role("status")).to_have_text("1 Secret on 1 of 2 clusters")
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#opened")).to_contain_text("? extra foreign, written by kubectl-edit")
    expect(page.get_by_role("searchbox")).to_have_value("app")


def test_a_refresh_keeps_focus_typed_text_scroll_and_open_lists(page, site):
    clusters = fleet(30, 40)
    site.state = FleetState(report(*clusters))
    page.set_viewport_size({"width": 600, "height": 500})
    page.goto(site.url)
    page.get_by_text("22 more clusters").click()
    box = page.get_by_role("searchbox")
    box.fill("secret-0001")
    expect(row_names(page)).to_have_count(10)
    box.evaluate("box => box.setSelectionRange(2, 5)")
    page.locator("#grid").evaluate("grid => grid.scrollTo(120, 0)")
    top = box.bounding_box()["y"]

    clusters[29] = cluster("cluster-029", held("team-000/secret-00015"))
    site.state = FleetState(report(*clusters))
    let_it_refresh(page)

    expect(row_names(page).first).to_have_text("team-000/secret-00015")
    expect(page).to_have_title("1 of 30 clusters needs attention · secret-reconciler")
    expect(box).to_be_focused()
    assert box.evaluate("box => box.value.slice(box.selectionStart, box.selectionEnd)") == "cre"
    assert box.bounding_box()["y"] == pytest.approx(top, abs=2)
    assert page.locator("#grid").evaluate("grid => grid.scrollLeft") == 120
    assert page.locator("#more-clusters").evaluate("details => details.open")


def test_a_copied_command_stays_selected_and_focused_as_its_hold_moves(page, site):
    first, second = held("app/first"), held("app/second")
    site.state = FleetState(report(cluster("eu-1", first, second)))
    page.goto(site.url)
    button = page.locator('[data-key="eu-1 app/second"] .copy').last
    button.click()
    expect(page.get_by_role("status")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == second.commands[1]

    failed = replace(second, action=Action.FAILED)
    site.state = FleetState(report(cluster("eu-1", first, failed)))
    let_it_refresh(page)

    expect(page.locator("#troubles .name")).to_have_text(["app/second", "app/first"])
    expect(button).to_be_focused()
    assert page.evaluate("getSelection().toString()") == second.commands[1]


def test_it_says_when_the_daemon_stops_answering_and_recovers(page, site):
    page.clock.install()
    page.goto(site.url)
    alert = page.get_by_role("alert")
    site.state = None
    page.clock.fast_forward(5000)  # Saves time only: the clock also runs by itself.
    expect(alert).to_contain_text("not answering (HTTP 503)")
    expect(row_names(page)).to_have_count(10)

    site.state = FleetState(report(cluster("eu-1", change("app/db"))))
    let_it_refresh(page)
    expect(row_names(page)).to_have_text(["app/db"])
    expect(alert).to_be_empty()

    site.stop()
    let_it_refresh(page)
    expect(alert).to_contain_text("not answering.")


def test_users_text_stays_text_and_fits_a_phone(page, site):
    text = AWKWARD + "\"'><script>" + "w" * 100
    subject = saying(text)
    recent = [RecentChange(NOON, text, item) for item in subject.clusters[0].secrets]
    site.state = FleetState(subject, recent, NOON)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(site.url)
    expect(page.locator(".command code").first).to_have_text(printable(text))
    page.get_by_role("combobox", name="Cluster").select_option(index=1)
    page.get_by_role("searchbox").fill("\"'><script>")
    expect(page).to_have_url(re.compile("q=.*cluster="))
    expect(page.locator("#matches")).to_have_text("9 Secrets on 1 cluster")
    page.reload()
    expect(page.get_by_role("searchbox")).to_have_value("\"'><script>")
    assert page.locator("main :is(img, script)").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_text_is_legible_in_light_and_dark(page, site):
    page.goto(f"{site.url}?secret=app/db")
    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert page.evaluate(WORST_CONTRAST) >= 4.5
    assert len(backgrounds) == 2


def test_filtering_works_without_scripts(browser, site):
    with browser.new_context(java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(site.url)
        page.get_by_role("combobox", name="Action").select_option("held")
        page.get_by_role("button", name="Filter").click()
        expect(row_names(page)).to_have_text(["app/legacy"])


def test_the_field_the_url_and_the_grid_agree_after_back_and_forward(page, site):
    def expect_filter(text, rows, url):
        expect(page).to_have_url(site.url + url)
        expect(box).to_have_value(text)
        expect(row_names(page)).to_have_count(rows)

    page.goto(site.url)
    box = page.get_by_role("searchbox")
    page.get_by_role("link", name="Secrets", exact=True).click()
    page.keyboard.press("/")
    page.keyboard.type("web")
    expect_filter("web", 2, "?q=web#secrets")
    page.go_back()
    expect_filter("", 10, "")
    page.go_forward()
    expect_filter("web", 2, "?q=web#secrets")
    page.get_by_role("link", name="web/tls").click()
    expect(page.locator("#opened")).to_contain_text("2027-01-15")
    page.go_back()
    expect_filter("web", 2, "?q=web#secrets")
    expect(page.locator("#opened")).to_have_count(0)


def test_a_search_shows_the_one_cluster_that_has_a_secret(page, site):
    site.state = FleetState(report(*fleet(22, 3), cluster("zurich", change("app/rare"))))
    page.goto(site.url)
    expect(page.locator('[data-key="app/rare"] th')).to_contain_text("on zurich")
    page.get_by_role("searchbox").fill("rare")
    expect(page.locator("#matches")).to_have_text("1 Secret on 1 of 23 clusters")
    expect(page.locator("thead th")).to_have_text(["Secret", "zurich"])
    expect(page.locator("tbody td")).to_have_text(["✓in sync"])


@pytest.mark.parametrize(("count", "other"), [(3, ()), (12, ()), (12, ("staging",))])
def test_long_cluster_names_are_told_apart_on_a_phone_too(page, site, count, other):
    names = [*(f"prod-europe-west4-workload-{n:02}" for n in range(count)), *other]
    site.state = FleetState(report(*(cluster(it, change("app/db")) for it in names)))
    page.goto(site.url)
    expect(page.locator("thead b")).to_have_text([it.split("-")[-1] for it in names])
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.locator("thead b").evaluate_all(ALL_IN_THEIR_CELLS)
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_each_wave_says_what_it_waits_for(page, site):
    approve = WaveCommand("To approve it", "reconcile rollout promote --wave prod --apply")
    soaking = "it is healthy, and soaks until 2026-03-01T12:26:00Z"
    waves = (
        WaveReport("staging", COMMIT, WaveState.SOAKING, soaking, ("a",)),
        WaveReport("prod", OLDER, WaveState.WAITING, "it waits", ("b",), (approve,), True),
    )
    commits = [
        Commit(COMMIT, (OLDER,), "Test", NOON, "Rotate"),
        Commit(OLDER, (), "Test", NOON - timedelta(hours=2), "Begin"),
    ]
    clusters = cluster("a"), cluster("b", revision=OLDER)
    subject = report(*clusters, applied=True, rollout=RolloutReport(waves))
    site.state = FleetState(subject, commits=commits)
    page.goto(site.url)
    expect(page.locator("h1")).to_have_text("The wave prod waits for approval")
    expect(page.locator(".wave")).to_contain_text(["soaks for 26 min more", "needs approval"])
    expect(page.locator(".wave .subject")).to_have_text(["Rotate", "Begin"])
    expect(page.locator(".reach")).to_have_text(["reached 1 of 2", "reached 2 of 2"])
    expect(page.locator("#attention .command code")).to_have_text(approve.command)


def test_users_text_stays_text_in_waves_commits_and_details(page, site):
    text = AWKWARD + "`git \"'><script>" + "w" * 100 + "`"
    commit = Commit(COMMIT, (), text, NOON, text)
    wave = WaveReport(text, COMMIT, WaveState.FAILED, text, (text,), (WaveCommand(text, text),))
    definition = GitDefinition((text,), (Key(text, text, NOON),), (f"{text}2",), commit, text)
    definition = replace(definition, substitute_from=(text,), objects=(text,))
    definition = replace(definition, variables=((text, text),))
    live = LiveSecret(text, (text,), (Workload(text, (text,), False, text),), text)
    details = SecretDetails(Lookup([definition]), {text: Lookup(live), "b": Lookup(error=text)})
    subject = report(cluster(text, change("app/db")), rollout=RolloutReport((wave,)))
    site.state = FleetState(subject, commits=[commit], details=details)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{site.url}?secret=app/db")
    expect(page.locator(".subject")).to_have_text([printable(text)] * 3)
    assert page.locator("main :is(img, script)").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_right_to_left_author_does_not_take_the_commits_age_along(page, site):
    site.state = FleetState(varied(), commits=[Commit(COMMIT, (), "שרה", NOON, "תיקון")])
    page.goto(site.url)
    # A line of text that the browser reorders has more than one box.
    assert page.locator(".byline time").evaluate("time => time.getClientRects().length") == 1
