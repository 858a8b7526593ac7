"""A browser tab for the page's tests."""

from contextlib import contextmanager

from playwright.sync_api import expect

expect.set_options(timeout=60_000)


@contextmanager
def strict_tab(browser, is_own):
    """Fails the test on a script error, a breach of the policy or a request to elsewhere."""
    faults = []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        tab = context.new_page()
        tab.set_default_timeout(60_000)
        tab.on("pageerror", lambda error: faults.append(error.message))
        tab.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        tab.on("request", lambda sent: is_own(sent.url) or faults.append(sent.url))
        yield tab
    assert not faults


def let_it_refresh(page):
    """As when its tab is shown again. A jump of the clock would time out a running refresh."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def row_names(page):
    return page.locator("tbody th a")
