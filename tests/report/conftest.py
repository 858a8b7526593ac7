import pytest


@pytest.fixture(scope="module")
def browser():
    from sandbox.browser import open_chromium  # Most tests here need no Playwright.

    with open_chromium() as chromium:
        yield chromium
