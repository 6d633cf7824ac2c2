"""Chromium, for the tests of the pages."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
needs_a_browser = pytest.mark.skipif(BROWSER is None, reason="no browser: install chromium")
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@contextmanager
def browser_context(*allowed, **options):
    """Fails on a script's error, a dialog, or a request whose address does not start as allowed."""
    with sync_playwright() as playwright:
        is_root = os.geteuid() == 0  # for whom the sandbox does not start
        browser = playwright.chromium.launch(
            executable_path=BROWSER, args=OFFLINE, chromium_sandbox=not is_root
        )
        context, faults = browser.new_context(**options), []
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        context.on(
            "request", lambda x: x.url.startswith((*allowed, "data:")) or faults.append(x.url)
        )
        yield context
        browser.close()
    assert not faults
