"""`attent report`, on results that are written here with known figures."""

import json
import math

import pytest

from attent_jax.commands.grids.config import read_config
from attent_jax.commands.grids.points import departures, folder_of, points_of
from attent_jax.data.corruptions.catalogue import STANDARD_NAMES
from attent_jax.reports.published import ALEXNET_ERRORS, published
from attent_jax.stored.grids import Grid, write_grid
from tests.test_evaluate import SHIPPED, check_first_table, entries, on_tiny_models


def write_results(out, config, error, overrides=None, title=None, paper_weights=True, **changes):
    config = read_config(config)
    images, origin = changes.pop("images", 50_000), changes.pop("origin", "released")
    points = points_of([block | (overrides or {}) for block in config.blocks])
    for point in points:
        segment = {"images": images, "error": error(point), "reconstruction": None}
        segment |= {"corruption": f"{point['corruption']}:5", "origin": origin}
        result = {"format_version": 1, "segments": [segment], "statistics": {"images": 1_281_167}}
        result |= {"skipped_steps": 0, "unanswered": 0, "collapses": 0, "unreadable": []}
        result |= {"settings": {}}
        (folder := out / "cells" / folder_of(point)).mkdir(parents=True)
        (folder / "result.json").write_text(json.dumps(result | changes))
        (folder / "steps.csv").write_text(f"images,error\n64,{error(point)}\n")
    weights = {point["model"]: paper_weights for point in points}
    cells = {folder_of(x): x | {"departures": ",".join(departures(x))} for x in points}
    layout = (title or config.title, config.columns, config.each_corruption)
    write_grid(Grid(config.name, *layout, weights, cells), out)


@pytest.mark.parametrize("name", ["table1", "table2"])
def test_a_config_of_many_methods_can_start_and_has_its_table(attent, pets, tmp_path, name):
    said = attent(*on_tiny_models(name, pets), "--out", tmp_path, "--dry-run")
    assert f"{SHIPPED[name][1]} cells of" in said
    one_of_each = {"corruption": ["fog"], "seed": [0]}
    write_results(tmp_path, name, lambda point: 50, one_of_each, paper_weights=False)
    attent("report", tmp_path)
    check_first_table(tmp_path, name)


def test_the_deviation_is_over_seeds_of_the_mean_over_corruptions(attent, tmp_path):
    def error(point):
        return 2 * STANDARD_NAMES.index(point["corruption"]) + [40, 41, 45][point["seed"]]

    write_results(tmp_path, "table4", error, {"method": ["tent+attent"]})
    attent("report", tmp_path)
    *_, mean = entries(tmp_path, "table4")
    figures = [
        float(mean[key]) for key in ("mean", "deviation", "published", "published_deviation")
    ]
    assert figures == pytest.approx([56, math.sqrt(7), 47.6, 0.8])
    assert (mean["seeds"], mean["not_comparable"]) == ("3", "")
    assert "| snow | 56.0 ± 2.6 | 62.5 ± 5.5 |" in (tmp_path / "report/table4.md").read_text(
        "utf-8"
    )
    latex = (tmp_path / "report/table4.tex").read_text("utf-8")
    assert r"gaussian\_noise & 42.0 $\pm$ 2.6 & 59.0 $\pm$ 0.1 \\" in latex

    next(tmp_path.glob("cells/*/*/*/fog-5/seed-2/result.json")).unlink()
    assert "| mean | 54.5 ± 0.7, 2 of 3 seeds |" in attent("report", tmp_path)


@pytest.mark.parametrize("severities", [(5,), (1, 2, 3, 4, 5), (3,)])
def test_half_of_alexnets_errors_are_an_mce_of_50(attent, tmp_path, severities):
    def error(point):
        alexnet = ALEXNET_ERRORS.get(severities, [1] * 15)[
            STANDARD_NAMES.index(point["corruption"])
        ]
        return 50 * alexnet + point["severity"] - sum(severities) / len(severities)

    grid = {"method": ["source"], "seed": [0], "severity": list(severities)}
    write_results(tmp_path, "table1", error, grid)
    attent("report", tmp_path)
    found = [float(row["mean"]) for row in entries(tmp_path, "table1", "mCE")]
    assert found == pytest.approx([] if severities == (3,) else [50])


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"images": 5000}, "5,000 images a corruption, where the paper has 50,000"),
        ({"origin": "regenerated"}, "regenerated corruptions"),
        ({"paper_weights": False}, "other weights"),
        ({"statistics": {"images": 1000}}, "statistics from 1,000 images"),
        ({"overrides": {"lr": [0.01]}}, "lr 0.01"),
        ({"overrides": {"method": ["cfa"]}}, "other corruptions"),
    ],
)
def test_each_departure_from_the_paper_is_marked(attent, tmp_path, changes, why):
    grid = {"method": ["attent"], "seed": [0], "corruption": ["fog"]} | changes.get("overrides", {})
    write_results(tmp_path, "table4", lambda point: 50, **changes | {"overrides": grid})
    said = attent("report", tmp_path)
    assert "50.0 (1) |" in said and f"(1) Not comparable with published figures: {why}" in said
    assert "(2)" not in said


def test_a_cell_that_diverged_is_marked(attent, tmp_path):
    grid = {"data": ["mine"], "method": ["tent"], "seed": [0], "corruption": ["fog"]}
    write_results(tmp_path, "table4", lambda point: 100, grid, unanswered=3)
    said = attent("report", tmp_path)
    assert "100.0 (1) |" in said and "(1) Images whose logits were not finite" in said


def test_means_over_other_corruptions_get_rows_of_their_own(attent, tmp_path):
    blocks = (
        'method = "source"\ncorruption = "fog"',
        'method = "tent"\ncorruption = ["fog", "snow"]',
    )
    (tmp_path / "mine.toml").write_text("".join(f"[[grid]]\n{block}\n" for block in blocks))
    write_results(
        tmp_path, str(tmp_path / "mine.toml"), lambda point: 10 * len(point["corruption"])
    )
    said = attent("report", tmp_path)
    assert "| source | fog | 30.0 |" in said and "| tent | mean of fog, snow | 35.0 |" in said


def test_names_stay_text(attent, tmp_path):
    name = "=cmd|$x$_ 100% <b>\\input{a}"
    grid = {
        "data": [name],
        "model": [name],
        "method": ["source"],
        "seed": [0],
        "corruption": ["fog"],
    }
    write_results(tmp_path, "table2", lambda point: 50, grid, title=name)
    attent("report", tmp_path)
    assert entries(tmp_path, "table2")[0]["column"].startswith("'=cmd")
    assert r"=cmd\|\$x\$\_ 100% \<b\>\\input{a}" in (tmp_path / "report/table2.md").read_text()
    latex = (tmp_path / "report/table2.tex").read_text()
    assert r"=cmd$|$\$x\$\_ 100\% $<$b$>$\textbackslash{}input\{a\}" in latex


def test_the_published_tables_agree_with_their_own_means():
    for config, metric, rounding in (("table4", "error", 0.06), ("table5", "reconstruction", 0.01)):
        for point in points_of(
            [read_config(config).blocks[0] | {"seed": [0], "corruption": ["fog"]}]
        ):
            each = [published(metric, point, [name], config).figure.mean for name in STANDARD_NAMES]
            whole = published(metric, point, STANDARD_NAMES, config).figure.mean
            assert sum(each) / 15 == pytest.approx(whole, abs=rounding)
    tfa = points_of(read_config("table6").blocks)[0]  # the paper prints this one twice
    means = [published("error", tfa, STANDARD_NAMES, t).figure.mean for t in ("table2", "table6")]
    assert means == [57.8, 57.7]


def test_a_folder_with_no_evaluation_is_refused(attent, tmp_path):
    assert "attent evaluate" in attent.refuses("report", tmp_path)
