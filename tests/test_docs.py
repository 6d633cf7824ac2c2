"""The manual's examples run, its commands parse, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from attent_jax.cli.main import parse
from tests.scored import read_rows, write_rows
from tests.world import dimmed, scenes

ROOT = Path(__file__).parent.parent
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text("utf-8")
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "configs/README.md"]
}


def commands(page):
    lines = re.findall(r"^attent (.*)$", PAGES[page].replace("\\\n", " "), re.M)
    return [shlex.split(line, comments=True) for line in lines if "…" not in line]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos/cat").mkdir(parents=True)
    Image.fromarray(scenes(1)[0]).save("photos/cat/a.png")
    return tmp_path


@pytest.mark.parametrize("page", PAGES)
def test_commands_parse_and_links_lead_somewhere(page):
    for words in commands(page):
        parse([re.sub(r"^\$.*", "0", word) for word in words])
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = ((ROOT / page).parent / file).resolve() if file else ROOT / page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)$", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings]


def test_the_api_page(world, folder, capsys):
    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGES["docs/api.md"], re.S))
    code = code.replace('"google/vit-base-patch16-224"', "world.model, stats=world.stats")
    names = {"world": world, "camera": iter(dimmed(scenes(20))), "images": dimmed(scenes(4))}
    names["clean_batches"] = [scenes(8)]
    exec(code, names)
    assert len(capsys.readouterr().out.splitlines()) == 21
    assert names["adapter"].drift > 1
    assert (names["params"]["LayerNorm_0"]["scale"] != 1).any()


def test_the_readmes_service(world, folder):
    [code] = re.findall(r"```python\n(.*?)```", PAGES["README.md"], re.S)
    code = code.replace('"google/vit-base-patch16-224"', "world.model, stats=world.stats")
    exec(code, names := {"world": world})
    assert names["answer"].index == world.classes(scenes(1))[0]


@pytest.mark.parametrize("page", ["docs/auto.md", "docs/export.md", "docs/recipe.md"])
def test_a_pages_commands(attent, world, folder, page):
    Path("photos/cat/a.png").rename("a.png")
    for number, image in enumerate(dimmed(scenes(16))):
        Image.fromarray(image).save(f"photos/{number}.png")
    np.savez("train.npz", images=scenes(64), labels=world.classes(scenes(64)))
    Path("my-vit.npz").symlink_to(world.model)
    for words in commands(page):
        own = words[0] == "export" or "--model" in words
        attent(*words, *(() if own else ("--model", world.model, "--stats", world.stats)))
    assert len(list(Path("runs").glob("*/result.json"))) == 2


def test_the_guide_to_a_verdict(attent, world, folder):
    shutil.rmtree("photos/cat")
    for number, image in enumerate(dimmed(scenes(64))):
        Image.fromarray(image).save(f"photos/{number}.png")
    adapt, estimate, measure = commands("docs/score.md")
    attent(*adapt, "--model", world.model, "--stats", world.stats)
    assert "estimated" in attent(*estimate)
    rows, truth = read_rows(listed := Path("runs/mine/to_label.csv")), world.classes(scenes(64))
    for row in rows[:30]:
        row["label"] = truth[int(Path(row["file"]).stem)]
    write_rows(listed, rows)
    assert re.match("Helped: .* measured with 30 labels", attent(*measure))


def test_the_service_page(world, folder, capsys):
    [code] = re.findall(r"```python\n(.*?)```", PAGES["docs/service.md"], re.S)
    code = code.replace('"google/vit-base-patch16-224"', "world.model, stats=world.stats")
    exec(code, {"world": world, "camera": dimmed(scenes(20))})
    assert "answered=20" in capsys.readouterr().out
    assert len(list(Path("state").glob("*.npz"))) == 1
