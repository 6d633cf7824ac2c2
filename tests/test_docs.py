"""The manual's examples run, its commands parse, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from attent_jax.cli.main import parse
from attent_jax.core.flags import as_flags, group_at
from attent_jax.core.recipes import RECIPES
from attent_jax.core.settings import MethodSettings, with_recipe
from attent_jax.methods.recipes import stages_for
from tests.scored import NAMES, read_rows, write_rows
from tests.world import dimmed, plain_outputs, scenes

ROOT = Path(__file__).parent.parent
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text("utf-8")
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "configs/README.md"]
}


def commands(page):
    lines = re.findall(r"^attent (.*)$", PAGES[page].replace("\\\n", " "), re.M)
    return [shlex.split(line, comments=True) for line in lines]


def run_python_of(page, **names):
    """Runs the page's examples, with the `world`'s tiny model in place of the default one."""
    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGES[page], re.S))
    exec(code.replace('"google/vit-base-patch16-224"', "world.model, stats=world.stats"), names)
    return names


def save_photos(images, folder):
    folder.mkdir(parents=True)
    for number, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{number}.png")


@pytest.mark.parametrize("page", PAGES)
def test_commands_parse_and_links_lead_somewhere(page):
    for words in commands(page):
        parse(words)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = ((ROOT / page).parent / file).resolve() if file else ROOT / page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)$", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings]


def test_the_readme_lists_every_page():
    table = PAGES["README.md"].partition("## Docs")[2]
    assert set(re.findall(r"docs/[\w-]+\.md", table)) == {x for x in PAGES if x.startswith("docs/")}


@pytest.mark.parametrize("recipe", ["auto", "fast"])
def test_a_recipes_page_has_its_flags(recipe):
    listed = " ".join(re.findall(r"^\| `(--.*?)` \|", PAGES[f"docs/{recipe}.md"], re.M))
    real = as_flags(RECIPES[recipe].defaults).replace(" 1.0", " 1")
    assert set(re.findall(r"--\S+ \S+", listed)) == set(re.findall(r"--\S+ \S+", real))


def test_the_architecture_page_has_the_stages_of_auto():
    stages = stages_for(group_at(with_recipe({"recipe": "auto"}), MethodSettings))
    listed = re.findall(r"^\| `([A-Z]\w+)` \|", PAGES["docs/architecture.md"], re.M)
    assert listed == [type(stage).__name__ for stage in stages]


@pytest.mark.slow
def test_the_guide(attent, world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    day, clean = scenes(256, seed=0), scenes(128)
    by_day, truth = world.classes(day), world.classes(clean)
    classes = np.flatnonzero(np.bincount(by_day) >= 10)
    for each in classes:
        save_photos(day[by_day == each], Path("day", NAMES[each]))
    is_known = np.isin(truth, classes)
    save_photos(dimmed(clean[is_known][:64]), Path("night"))
    Path("my-vit.npz").symlink_to(world.model)

    inspect, fit, collect, drift, adapt, score, label, teach, export = commands("docs/guide.md")
    fit[fit.index("--model") + 1] = world.model
    for words in (inspect, fit, collect):
        attent(*words)
    assert attent(*drift).splitlines()[-1].startswith("Shifted")
    assert "attent label runs/night" in attent(*adapt)
    assert "with no labels" in attent(*score)
    attent(*label, "--no-page")
    rows = read_rows(listed := Path("runs/night/labels.csv"))
    for row in rows:
        row["label"] = NAMES[truth[is_known][int(Path(row["file"]).stem)]]
    write_rows(listed, rows)
    assert re.match("Helped: .* measured with 30 labels", attent(*score))
    assert re.match(r"About \d+ % \(\d+ to \d+\) before", attent(*teach))
    assert "In onnxruntime" in attent(*export)

    # One image is too few for a step, so the answer is still that of the stored weights.
    answer = run_python_of("docs/guide.md")["answer"]
    logits = plain_outputs("mine-night", dimmed(clean[is_known][1:2])).logits
    assert answer.index == logits.argmax()


@pytest.mark.slow
def test_the_api_and_service_pages(world, tmp_path, monkeypatch, capsys):
    """One test runs both, so that the second finds the step of `auto` in the compile cache."""
    monkeypatch.chdir(tmp_path)
    given = {"world": world, "camera": dimmed(scenes(20))}
    names = run_python_of(
        "docs/api.md", **given, images=dimmed(scenes(4)), clean_batches=[scenes(8)]
    )
    assert len(capsys.readouterr().out.splitlines()) == 20
    assert names["adapter"].drift > 1
    assert (names["params"]["LayerNorm_0"]["scale"] != 1).any()

    run_python_of("docs/service.md", **given)
    assert "answered=20" in capsys.readouterr().out
    assert len(list(Path("state").glob("*.npz"))) == 1
