"""A Chromium that can reach only loopback."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright


@contextmanager
def open_chromium() -> Iterator[Browser]:
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "install Chromium, so that `chromium` is on PATH"
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    loopback = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    with sync_playwright() as playwright:
        arguments = [*quiet, *loopback, "--disable-gpu", "--disable-quic"]
        with playwright.chromium.launch(executable_path=program, args=arguments) as browser:
            yield browser
