"""A real Chromium, whose pages fail their test on any console error or foreign request."""

import os

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.dashboard.chromium import CHROMIUM, launch

expect.set_options(timeout=30_000)


# Playwright keeps an event loop running, which would be in the way of other modules' tests.
@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        reason = "needs chromium on PATH or in CHROMIUM; .ci/run installs it"
        (pytest.fail if os.environ.get("BROWSER_TEST_REQUIRED") else pytest.skip)(reason)
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def tolerated():
    """Parts of the console errors that a test brings about on purpose."""
    return []


@pytest.fixture
def page(browser, service, tolerated):
    errors, requested = [], []
    size = {"width": 1280, "height": 900}
    with browser.new_context(base_url=service.url, viewport=size, color_scheme="light") as context:
        context.on("console", lambda line: line.type == "error" and errors.append(line.text))
        context.on("weberror", lambda failure: errors.append(str(failure.error)))
        context.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        context.on("request", lambda request: requested.append(request.url))
        yield context.new_page()
    assert [error for error in errors if not any(part in error for part in tolerated)] == []
    assert [url for url in requested if not url.startswith(f"{service.url}/")] == []
