"""A real browser for tests of pages. In a conftest: `from tests.browser import browser, page`.

It drives the Chromium on PATH, or the one that `AGL_CHROMIUM` names. With none, the tests skip,
and in CI they fail. Use these fixtures from plain `def` tests: Playwright's blocking API keeps an
event loop running in the thread, which is also why the browser closes at the end of each module.
"""

import os
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

# Read on import, before a test's settings are cleared.
CHOSEN = os.environ.get("AGL_CHROMIUM")
NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
PATIENCE_MS = 60_000  # only a failing test waits this long


def find_chromium():
    if CHOSEN:
        return shutil.which(CHOSEN) or pytest.fail(f"AGL_CHROMIUM={CHOSEN} is not a program.")
    if found := next(filter(None, map(shutil.which, NAMES)), None):
        return found
    message = "No chromium on PATH. Install it, or set AGL_CHROMIUM to its path."
    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(message)
    pytest.skip(message)


@pytest.fixture(scope="module")
def browser():
    executable = find_chromium()
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        # No name resolves, so the browser's own background traffic stays on this machine too.
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"
        chromium = playwright.chromium.launch(executable_path=executable, args=[offline])
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """A fresh tab, which fails its test on a script error, a broken policy or an outside request.

    Those are collected in `page.problems`. A test that provokes one asserts on it and clears it.
    """
    context = browser.new_context(viewport={"width": 1440, "height": 900}, locale="en-US")
    context.set_default_timeout(PATIENCE_MS)
    tab = context.new_page()
    tab.problems = []

    def on_console(message):
        if message.type == "error" and "Content Security Policy" in message.text:
            tab.problems.append(message.text)

    def on_request(request):
        if urlsplit(request.url).hostname not in (None, "localhost", "127.0.0.1"):
            tab.problems.append(f"requested {request.url}")

    tab.on("pageerror", lambda error: tab.problems.append(error.stack or str(error)))
    tab.on("console", on_console)
    context.on("request", on_request)
    yield tab
    context.close()
    assert tab.problems == []
