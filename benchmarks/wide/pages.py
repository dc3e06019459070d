"""The dashboard in Chromium: from the address to the last part of the page, drawn."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from playwright.sync_api import Page, sync_playwright

from benchmarks.harness import RealModel
from benchmarks.wide.features import Site, Ways, stock

CHROMIUM = shutil.which(os.environ.get("CHROMIUM", "chromium"))


@contextmanager
def browser_page() -> Iterator[Page]:
    flags = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags).new_page()


def visit(page: Page, address: str, site: Site, subject: RealModel | int | None) -> Ways:
    if isinstance(subject, RealModel):
        address += f"/{site.client.compile(subject.path, dims=subject.dims).id}"
    elif subject:
        stock(site, subject)
    page.goto("about:blank")

    def show() -> None:
        page.goto(f"{site.service.url}/{address}")
        page.wait_for_function(
            "() => document.querySelector('main h1') && !document.querySelector('.loading')"
        )
        page.evaluate(
            "async () => { for (const _ of [1, 2]) await new Promise(requestAnimationFrame) }"
        )
        assert not page.locator("main .notice.bad").count(), page.inner_text("main")

    return Ways("opening /healthz", partial(page.goto, f"{site.service.url}/healthz"), show)
