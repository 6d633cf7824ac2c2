"""The page of `attent label`, served by the real command and used in a real browser."""

import http.client
import json
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.browser import browser_context, needs_a_browser
from tests.taught import NAMES, coloured, save, teaching

ODD = "<img src=x onerror=alert(1)>"


@contextmanager
def labelling(run, *flags):
    words = [sys.executable, Path(__file__).parent.parent / "run.py", "label", run, *flags]
    with subprocess.Popen(list(map(str, words)), stdout=subprocess.PIPE, text=True) as process:
        try:
            lines = (re.match(r"Open (\S+)", line) for line in process.stdout)
            yield process, next(filter(None, lines))[1]
        finally:
            process.kill()


def shown_file(page):
    page.wait_for_function("() => document.querySelector('#picture').complete")
    return page.get_attribute("#picture", "alt")


def at(page, number, labelled):
    expect(page.locator("#progress")).to_have_text(
        re.compile(rf"Image {number} of \d+\. {labelled} ")
    )
    return shown_file(page)


def key_of(page, name):
    return page.locator("#choices button", has_text=name).get_attribute("aria-keyshortcuts")


@needs_a_browser
def test_by_keyboard_at_a_phones_width_through_a_kill_to_a_taught_model(attent, shifted, tmp_path):
    phone = {"viewport": {"width": 340, "height": 680}}
    with browser_context("http://127.0.0.1:", **phone) as context:
        page = context.new_page()
        with labelling(shifted.run, "--count", 8) as (process, address):
            page.goto(address)
            for done in range(3):
                page.keyboard.press(key_of(page, NAMES[shifted.truth[at(page, done + 1, done)]]))
            at(page, 4, 3)
            assert page.evaluate("document.documentElement.scrollWidth") <= 340
            process.kill()
            process.wait()
            page.keyboard.press("1")
            expect(page.locator("#message")).to_contain_text("nothing new was saved")
        assert sum(map(bool, shifted.labels().values())) == 3

        with labelling(shifted.run) as (process, address):
            page.goto(address)
            for done in range(3, 8):
                name = NAMES[shifted.truth[at(page, done + 1, done)]]
                page.keyboard.press("/")
                page.keyboard.type(name[:4].upper())
                page.keyboard.press("Enter")
            expect(page.locator("#command")).to_contain_text("attent teach")
            expect(page.locator("#finish")).to_be_focused()
            page.keyboard.press("Enter")
            assert process.wait(30) == 0 and "8 labels" in process.stdout.read()
    assert all(NAMES[shifted.truth[file]] == label for file, label in shifted.labels().items())
    attent("teach", shifted.run, "--out", tmp_path / "taught")
    assert teaching(tmp_path / "taught")["labels"] == 8


@needs_a_browser
@pytest.mark.slow
def test_held_keys_double_clicks_undo_new_classes_and_two_tabs(shifted, tmp_path):
    examples = save(tmp_path / "examples", ["red/a.png", "red/b.png"], coloured([0, 0], 0))
    with (
        browser_context("http://127.0.0.1:") as context,
        labelling(shifted.run, "--count", 9, "--examples", examples) as (_, address),
    ):
        page, other = context.new_page(), context.new_page()
        for tab in (other, page):
            tab.goto(address)
            first = at(tab, 1, 0)
        assert page.locator("#choices button", has_text="red").locator("img").count() == 2
        page.keyboard.press("z")
        assert page.locator("dialog img").bounding_box()["height"] > 700
        page.keyboard.press("Escape")

        page.keyboard.down(key := key_of(page, "blue"))
        at(page, 2, 1)
        page.keyboard.down(key)  # as a held key repeats
        page.keyboard.up(key)
        page.locator("#choices button", has_text="Cannot tell").dblclick(delay=120)
        third = at(page, 3, 2)
        assert list(shifted.labels().values())[:3] == ["blue", "cannot tell", ""]

        other.keyboard.press(key_of(other, "red"))  # this tab has not seen the first label
        expect(other.locator("#message")).to_contain_text("Another page has just labelled")
        assert shifted.labels()[first] == "blue"

        for done, name in enumerate([ODD, "=1+1", "unsure"], 3):
            page.fill("#search", name)
            page.get_by_text("Add the new class").click()
            at(page, done + 1, done)
        assert list(shifted.labels().values())[2:5] == [ODD, "new: =1+1", "new: unsure"]
        assert ODD in page.inner_text("#choices")
        page.keyboard.press(key_of(page, "unsure"))
        at(page, 7, 6)
        assert list(shifted.labels().values())[5] == "new: unsure"
        for done in (5, 4, 3, 2):
            page.keyboard.press("u")
            at(page, done + 1, done)
            expect(page.locator("#message")).to_contain_text("undone")
        assert shown_file(page) == third and sum(map(bool, shifted.labels().values())) == 2


@pytest.mark.slow
def test_only_the_user_who_has_the_address_gets_in(shifted):
    with labelling(shifted.run, "--count", 2) as (_, address):
        own = urlsplit(address)

        def ask(path, body=None, **headers):
            connection = http.client.HTTPConnection(own.hostname, own.port)
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return response.status, response.read()

        image = json.loads(ask(f"{own.path}state")[1])["images"][0]["id"]
        given = json.dumps({"image": image, "label": "red", "was": ""})
        assert own.hostname == "127.0.0.1"
        assert ask("/state")[0] == ask("/guess/state")[0] == 404
        assert ask(f"{own.path}state", Host="other.example")[0] == 403
        assert ask(f"{own.path}label", given, Origin="http://other.example")[0] == 403
        assert ask(f"{own.path}label", "x" * 5000)[0] == 413
        assert ask(f"{own.path}label", "{}")[0] == 400
        assert ask(f"{own.path}label", given.replace("red", "redd"))[0] == 400
        assert not any(shifted.labels().values())
        assert ask(f"{own.path}label", given)[0] == 200 and "red" in shifted.labels().values()
