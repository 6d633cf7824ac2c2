"""The page of `attent serve`, in a real browser at a phone's width, by keyboard alone."""

import os
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright

from attent_jax import Adapter
from tests.browser import BROWSER, OFFLINE
from tests.serving import as_png, serving
from tests.world import dimmed, scenes

pytestmark = pytest.mark.skipif(BROWSER is None, reason="no browser: install chromium")
NAME, TOKEN = "<script>alert(1)</script>" + "x" * 60, "s3cret"


@pytest.fixture
def page():
    """Fails the test on a script's error or an alert."""
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=BROWSER, args=OFFLINE, chromium_sandbox=os.geteuid() != 0
        )
        login = {"username": "", "password": TOKEN}
        opened = browser.new_page(viewport={"width": 360, "height": 700}, http_credentials=login)
        faults = []
        opened.on("pageerror", lambda error: faults.append(error))
        opened.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        yield opened
        browser.close()
    assert not faults


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth") <= 360


def shown_image(page, number):
    expect(page.locator("#progress")).to_contain_text(f"Image {number} of")
    expect(page.locator("#picture")).to_have_js_property("complete", True)
    page.wait_for_timeout(50)  # for the image's load event, before which no key labels it


@pytest.mark.slow
def test_watching_freezing_labelling_and_resetting(world, page):
    settings = {"method": "source", "batch_size": 16, "questions": 32}
    adapter = Adapter(world.model, stats=world.stats, background=True, **settings)
    with adapter, serving(adapter, TOKEN) as client:
        page.goto(f"http://127.0.0.1:{client.port}/")
        expect(page.get_by_text("No image has been sent yet")).to_be_visible()
        for image in dimmed(scenes(32)):
            path = f"/predict?stream={quote(NAME)}"
            client.ask(path, as_png(image), authorization=f"Bearer {TOKEN}")
        stream, card = adapter.stream(NAME), page.locator(".stream")
        expect(card.locator("circle")).to_have_count(2)
        expect(card).to_contain_text(f"is {stream.drift:.2f}")
        assert card.locator("h2").text_content() == NAME and fits(page)

        press(page, "Tab", "Tab", "Enter")
        expect(card).to_contain_text("Frozen")
        expect(page.get_by_role("button", name="Unfreeze")).to_be_focused()
        assert stream._feed.is_frozen

        press(page, "Shift+Tab", "Enter")
        for number, key in enumerate("120123", 1):  # 0 is "Cannot tell"
            shown_image(page, number)
            press(page, key)
        expect(page.locator("#accuracy")).to_contain_text("By its 5 labels")
        assert stream.status.labels == 5 and fits(page)
        shown_image(page, 7)
        press(page, "u")
        expect(page.locator("#accuracy")).to_contain_text("It has 4 labels")
        press(page, "/")
        page.keyboard.type("<b>kite</b>")
        press(page, "Enter")
        expect(page.locator("#message")).to_contain_text("Saved “<b>kite</b>”")
        assert len(stream.predict(scenes(1)[0]).probabilities) == 25

        page.get_by_role("button", name="All streams").press("Enter")
        expect(page.get_by_role("button", name="Label images")).to_be_focused()
        press(page, "Tab", "Tab", "Enter", "Enter")  # the dialog starts on Cancel
        assert stream.status.labels == 5
        press(page, "Enter", "Tab", "Enter")
        expect(card).to_contain_text("It has no labels")
        assert stream.status.answered == 0
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
