"""`report.html` in a real browser."""

import pytest

from tests.browser import browser_context, needs_a_browser
from tests.scored import NAMES, read_rows, recovered, write_rows

pytestmark = needs_a_browser


@pytest.fixture
def page():
    with browser_context("file:", offline=True) as context:
        yield context.new_page()


def show(attent, page, made, *flags):
    sentence = attent("score", made.folder, *flags).splitlines()[0]
    page.goto((made.folder / "report.html").as_uri())
    assert page.text_content("#sentence") == sentence
    return sentence


def test_it_leads_with_the_answer_and_keeps_odd_names_as_text(attent, world, page, tmp_path):
    odd = ["<img src=x onerror=alert(1)>", "=cmd|' calc'!A1", '"a",b;c', "@x", "'q", "{{ data }}"]
    odd += ["# 1", "<!--<script>", "日本"]
    files = [f"{odd[number % len(odd)]} {number}.png" for number in range(36)]
    names = [f"{[*odd, '</script><b>'][n % 10]} {name}" for n, name in enumerate(NAMES)]
    names[0] = "neither"
    made = recovered(attent, world, "--baseline", "--drift", "record", files=files, names=names)
    show(attent, page, made)
    assert page.text_content("h1") == "Did adapting help?"
    assert page.locator("#next code").first.text_content() == "attent label RUN"
    assert "`" not in page.inner_text("main") and "Here it ran from" in page.inner_text("#stream")
    for row in read_rows(made.folder / "to_label.csv"):
        assert not any(cell.startswith(("=", "@", "+", "-")) for cell in row.values())

    one = show(attent, page, made, "--labels", write_rows(tmp_path / "a.csv", made.filled_in(1)))
    assert "only 1 label" in one and "measured" not in one
    assert "exactly" in show(
        attent, page, made, "--labels", write_rows(tmp_path / "a.csv", made.filled_in())
    )
    page.click("#more")
    changed = {file: x for file, x in made.after.items() if x != made.before[file]}
    shown = page.text_content("#cards")
    assert all(file in shown and names[x] in shown for file, x in changed.items())
    assert page.locator("img").count() == len(changed)
    right = sum(made.truth[file] in (x, made.before[file]) for file, x in changed.items())
    assert page.locator("#cards .won").count() == right
    page.set_viewport_size({"width": 340, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
