"""`report.html` in a real browser."""

import json
import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.scored import NAMES, read_rows, recovered, write_rows
from tests.speed import slow

BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
pytestmark = pytest.mark.skipif(BROWSER is None, reason="no browser: install chromium")
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@pytest.fixture
def page():
    """Fails the test on a script's error, a dialog or a request for anything but the file."""
    with sync_playwright() as playwright:
        is_root = os.geteuid() == 0  # for whom the sandbox does not start
        browser = playwright.chromium.launch(
            executable_path=BROWSER, args=OFFLINE, chromium_sandbox=not is_root
        )
        opened, faults = browser.new_context(offline=True).new_page(), []
        opened.on("pageerror", lambda error: faults.append(error))
        opened.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        opened.on(
            "request",
            lambda x: x.url.startswith(("file:", "data:", "blob:")) or faults.append(x.url),
        )
        yield opened
        browser.close()
    assert not faults


def show(attent, page, made, *flags):
    sentence = attent("score", made.folder, *flags).splitlines()[0]
    page.goto((made.folder / "report.html").as_uri())
    assert page.text_content("#sentence") == sentence


def right_keys(made):
    files = [row["file"].removeprefix("'").removeprefix("./") for row in made.filled_in(0)]
    return [{made.after[f]: "1", made.before[f]: "2"}.get(made.truth[f], "0") for f in files]


def downloaded(page, path):
    with page.expect_download() as download:
        page.click("#download")
    download.value.save_as(path)
    return path


@pytest.mark.parametrize("passes", [1, slow(2)])
def test_label_reload_download_and_score(attent, world, page, tmp_path, passes):
    made = recovered(attent, world, "--baseline", "--passes", passes)
    show(attent, page, made)
    keys = right_keys(made)
    for number, key in enumerate(keys[:3]):
        page.locator(".card").nth(number).locator("button").nth(int(key) - 1).click()
    for key in [*keys[3:12], "2", "ArrowLeft", "Backspace"]:
        page.keyboard.press(key)
    before = page.text_content("#sentence")
    assert "12 labels" in before
    page.reload()
    assert page.text_content("#sentence") == before
    for key in [*keys[12:33], "ArrowRight", keys[34]]:  # with one skipped
        page.keyboard.press(key)

    sentence = page.text_content("#sentence")
    assert sentence.startswith("Helped") and "34 labels" in sentence
    labels = downloaded(page, tmp_path / "labels.csv")
    assert attent("score", made.folder, "--labels", labels).splitlines()[0] == sentence
    page.set_viewport_size({"width": 340, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 340


@pytest.mark.slow
def test_labels_of_images_that_are_not_shown_stay_in_the_download(
    attent, world, page, tmp_path, monkeypatch
):
    monkeypatch.setattr("attent_jax.reports.verdict.page.MOST_CARDS", 10)
    made = recovered(attent, world, "--baseline")
    attent("score", made.folder)
    show(attent, page, made, "--labels", write_rows(tmp_path / "typed.csv", made.filled_in(40)))
    verdict = made.verdict
    attent("score", made.folder, "--labels", downloaded(page, tmp_path / "labels.csv"))
    assert (page.locator(".card").count(), made.verdict) == (10, verdict)


@pytest.mark.slow
def test_markup_and_formulas_in_names_stay_text(attent, world, page, tmp_path):
    odd = [
        "<img src=x onerror=alert(1)>",
        "=cmd|' calc'!A1",
        '"a",b;c',
        "@x",
        "'q",
        "{{ data }}",
        "# 1",
        "<!--<script>",
        "日本",
    ]
    files = [f"{odd[number % len(odd)]} {number}.png" for number in range(36)]
    names = [f"{[*odd, '</script><b>'][n % 10]} {name}" for n, name in enumerate(NAMES)]
    names[0] = "neither"
    made = recovered(attent, world, "--baseline", files=files, names=names)
    show(attent, page, made)
    keys = right_keys(made)
    for key in keys:
        page.keyboard.press(key)
    shown = page.text_content("#cards")
    assert all(
        f in shown and names[x] in shown for f, x in made.after.items() if x != made.before[f]
    )
    assert page.locator("img").count() == len(keys) and not page.locator("#cards b").count()

    labels = downloaded(page, tmp_path / "labels.csv")
    for row in read_rows(labels) + read_rows(made.folder / "to_label.csv"):
        assert not any(cell.startswith(("=", "@", "+", "-")) for cell in row.values())
    assert attent("score", made.folder, "--labels", labels).splitlines()[0] == page.text_content(
        "#sentence"
    )
    assert json.loads((made.folder / "score.json").read_text())["gain"] == pytest.approx(made.gain)
