"""`adapt --baseline`, and `score` with no labels, a few and all."""

import json
import re
import shutil

import jax
import numpy as np
import pytest

import attent_jax
from attent_jax.methods.recording import with_baseline
from attent_jax.reports.verdict.interval import measured_gain
from tests.conftest import Run
from tests.samples import CHECKPOINTS, DATA, HF
from tests.scored import NAMES, read_rows, recovered, write_rows
from tests.speed import slow
from tests.world import dimmed, glared, scenes


@pytest.fixture
def scored(attent, world):
    made = recovered(attent, world, "--baseline")
    attent("score", made.folder)
    return made


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "flags",
    [
        ("--method", "tent", "--lr", 1, "--batch-size", 16),
        slow(("--recipe", "fast")),
        slow(("--recipe", "auto")),
        slow(("--recipe", "auto", "--batch-size", 4)),
    ],
)
def test_the_baseline_is_the_source_model_and_changes_no_answer(attent, world, flags):
    images = np.concatenate([scenes(32), dimmed(scenes(48, seed=2)), scenes(35, seed=3)])
    run = world.adapt(attent, images, *flags, "--baseline")
    baseline = Run(run.folder / "baseline").column("prediction", int)
    assert baseline == world.classes(images).tolist() != run.column("prediction", int)
    if "tent" in flags:
        assert run.answers == world.adapt(attent, images, *flags).answers


@pytest.mark.parametrize("recipe", ["fast", "auto"])
@pytest.mark.slow
def test_the_baseline_takes_one_pass_under_a_shift_and_none_at_rest(world, recipe):
    model, frozen = attent_jax.load(world.model, stats=world.stats)
    passes = []

    def counted(weights, images):
        jax.debug.callback(lambda: passes.append(1))
        return model(weights, images)

    method = with_baseline(attent_jax.make_method(model, recipe=recipe, batch_size=16), counted)
    step, state = jax.jit(method.step), method.init(frozen)
    for images, expected in ((scenes(16), 0), (dimmed(scenes(16)), 1)):
        jax.block_until_ready(step(frozen, state, attent_jax.Batch.of(images)))
        jax.effects_barrier()
        assert len(passes) == expected


@pytest.mark.four_devices
@pytest.mark.slow
def test_the_baseline_survives_a_stop_on_several_devices(attent, world, stop_after, tmp_path):
    np.savez(data := tmp_path / "data.npz", images=(images := dimmed(scenes(30))))
    words = ("adapt", "--data", data, "--model", world.model, "--out", tmp_path / "run")
    words += ("--method", "neo", "--no-shuffle", "--batch-size", 7)
    stop_after(2)
    assert "interrupted" in attent.refuses(*words, "--baseline")
    assert "--baseline on" in attent.refuses(*words)
    attent(*words, "--baseline")
    assert Run(tmp_path / "run/baseline").column("prediction", int) == list(world.classes(images))


def test_with_no_labels_it_bounds_the_gain_and_lists_the_changed_images(attent, world):
    made = recovered(attent, world)
    stored = contents(made.folder)
    assert "no estimate, because the baseline gives one answer" in attent("score", made.folder)
    assert stored.items() < contents(made.folder).items()
    verdict, rows = made.verdict, read_rows(made.folder / "to_label.csv")
    assert (verdict["format_version"], verdict["labels_used"]) == (1, 0)
    assert made.gain > 50 and verdict["verdict"] != "hurt"  # though the baseline is sure of itself
    assert verdict["interval"][0] <= verdict["gain"] <= verdict["interval"][1]
    changed = {
        f: (NAMES[x], NAMES[made.before[f]]) for f, x in made.after.items() if x != made.before[f]
    }
    assert {row["file"]: (row["answer"], row["baseline_answer"]) for row in rows} == changed
    assert "baseline:" not in attent("score", made.folder)  # it is computed once


def test_with_no_labels_it_estimates_a_change_like_those_it_was_fitted_to(attent, world):
    flags = ("--baseline", "--recolour", "patches", "--batch-size", 32)
    run = world.adapt(attent, scenes(96) // 4 * 3 + 32, *flags, method="recolour")
    assert re.match("(Helped|Cannot tell): an estimated", attent("score", run.folder))


@pytest.mark.slow
def test_a_collapse_is_never_said_to_help(attent, world):
    flags = ("--baseline", "--optimizer", "adam", "--lr", 1, "--batch-size", 16)
    run = world.adapt(attent, scenes(256), *flags, method="tent")
    assert np.mean(run.column("prediction", int) == world.classes(scenes(256))) < 0.3
    assert re.match("(Hurt|Cannot tell): ", attent("score", run.folder))


def test_thirty_labels_settle_it_and_all_give_the_exact_gain(attent, scored, tmp_path):
    labels = write_rows(tmp_path / "some.csv", scored.filled_in(30))
    assert "measured with 30 labels" in attent("score", scored.folder, "--labels", labels)
    low, high = scored.verdict["interval"]
    assert 0 < low < scored.gain < high
    assert (scored.verdict["verdict"], scored.verdict["labels_used"]) == ("helped", 30)

    attent("score", scored.folder, "--labels", write_rows(labels, scored.filled_in()))
    assert [scored.verdict["gain"], *scored.verdict["interval"]] == pytest.approx([scored.gain] * 3)
    assert not attent.stderr


def test_every_way_to_write_labels_gives_one_verdict(attent, scored, tmp_path):
    mixed = scored.filled_in()
    for number, row in enumerate(mixed):
        name = NAMES[int(row["label"])]
        is_neither = name not in (row["answer"], row["baseline_answer"])
        row["label"] = [row["label"], f" {name.upper()} ", "Neither" if is_neither else name][
            number % 3
        ]
    (tmp_path / "all.json").write_text(json.dumps({f: NAMES[x] for f, x in scored.truth.items()}))
    from_one = [{"image": f, "class": x + 1} for f, x in scored.truth.items()]
    for flags in (
        [write_rows(tmp_path / "a.csv", mixed)],
        [write_rows(tmp_path / "b.csv", mixed[::-1], "utf-8-sig", delimiter=";")],
        [write_rows(tmp_path / "c.txt", mixed, "utf-16", delimiter="\t")],
        [tmp_path / "all.json"],
        [write_rows(tmp_path / "d.csv", from_one), "--first-label", 1],
    ):
        assert "exactly" in attent("score", scored.folder, "--labels", *flags)
        assert scored.verdict["gain"] == pytest.approx(scored.gain)


def test_a_wrong_label_is_refused_and_a_gap_is_named(attent, scored, tmp_path):
    rows, stored = scored.filled_in(30), contents(scored.folder)
    for typed, said in (("kindd a", "is it 'kind a'"), ("24", "no class index")):
        rows[2]["label"] = typed
        assert said in attent.refuses(
            "score", scored.folder, "--labels", write_rows(tmp_path / "l.csv", rows)
        )
    assert contents(scored.folder) == stored
    rows[2]["label"] = ""
    attent("score", scored.folder, "--labels", write_rows(tmp_path / "l.csv", rows))
    assert f"skips 1 of the list's images, such as {rows[2]['file']}" in attent.stderr
    unfilled = scored.folder / "to_label.csv"
    assert "labels no image" in attent.refuses("score", scored.folder, "--labels", unfilled)


def test_typed_labels_are_never_overwritten_or_taken_for_another_comparison(attent, world, scored):
    rows = scored.filled_in(20, lambda _: "neither")
    typed = write_rows(scored.folder / "to_label.csv", rows, delimiter=";").read_bytes()
    assert "has been edited" in attent("score", scored.folder)
    assert not (scored.folder / "to_label-2.csv").exists()

    settings, other = scored.run.result["settings"], attent.new_path()
    same = [word for name in ("data", "model", "classes") for word in (f"--{name}", settings[name])]
    attent("adapt", *same, "--method", "neo", "--out", other)
    assert attent._call(["score", scored.folder, other, "--labels", scored.folder / "to_label.csv"])
    assert "of other answers" in attent.stderr and "labels no image" in attent.stderr
    attent("score", scored.folder, other)
    assert (scored.folder / "to_label.csv").read_bytes() == typed
    assert (scored.folder / "to_label-2.csv").exists()


def test_two_runs_are_compared_by_the_datas_own_labels_in_any_order(attent, world, tmp_path):
    images, labels = dimmed(scenes(64)), world.classes(scenes(64))
    np.savez(data := tmp_path / "data.npz", images=images, labels=labels)
    flags, model = ("--stats", world.stats, "--passes", 2), world.model
    source = attent.adapt(data, *flags, model=model)
    run = attent.adapt(data, *flags, "--no-shuffle", model=model, method="recolour")
    gain = source.result["error"] - run.result["error"]
    for one, other, sign, word in ((run, source, 1, "Helped"), (source, run, -1, "Hurt")):
        assert attent("score", one.folder, other.folder).startswith(f"{word}: exactly")
        assert json.loads((one.folder / "score.json").read_text())["gain"] == pytest.approx(
            sign * gain
        )
    assert attent("score", run.folder, run.folder).startswith("No change")


def test_runs_of_different_images_are_refused(attent, tmp_path):
    def run(images, *flags):
        np.savez(tmp_path / "data.npz", images=images)
        return attent.adapt(tmp_path / "data.npz", *flags).folder

    first, noisy = run(scenes(8)), ("--corrupt", "shot_noise:5")
    for other in (run(scenes(9)), run(glared(scenes(8))), run(scenes(8), *noisy)):
        assert "different images" in attent.refuses("score", first, other)
    assert "--seed" in attent.refuses("score", other, run(scenes(8), *noisy, "--seed", 1))
    assert "holds no finished run" in attent.refuses("score", first.parent)
    assert not (first / "score.json").exists()


def test_moved_data_costs_the_pictures_or_is_asked_for(attent, world, scored, tmp_path):
    plain = recovered(attent, world)
    for made in (scored, plain):
        shutil.move(made.run.result["settings"]["data"], tmp_path / f"moved-{made.folder.name}")
    (scored.folder / "report.html").unlink()  # whose pictures would be kept
    attent("score", scored.folder)
    assert "lacks images" in attent.stderr
    assert "has no baseline" in attent.refuses("score", plain.folder)
    attent("score", plain.folder, "--data", tmp_path / f"moved-{plain.folder.name}")
    assert plain.verdict == scored.verdict


def test_a_run_of_the_first_release(attent, tmp_path):
    stored = shutil.copytree(DATA / "stored/1", tmp_path / "1")
    before, data = contents(stored), stored / "images.npz"
    attent("score", stored / "run", "--model", HF, "--data", data)
    assert before.items() < contents(stored).items()
    source = attent.adapt(data, "--no-shuffle")
    assert Run(stored / "run/baseline").column("prediction") == source.column("prediction")


@pytest.mark.slow
def test_a_multi_label_model_is_scored_by_whole_answers(attent, tmp_path):
    model = shutil.copytree(CHECKPOINTS / "hf", tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    config["problem_type"] = "multi_label_classification"
    (model / "config.json").write_text(json.dumps(config))
    np.savez(data := tmp_path / "data.npz", images=scenes(32))
    run = attent.adapt(data, "--baseline", "--lr", 1, "--batch-size", 4, model=model, method="tent")
    assert "no estimate" in attent("score", run.folder)
    rows = [row | {"label": row["answer"]} for row in read_rows(run.folder / "to_label.csv")]
    rows[0]["label"] = ";".join(rows[0]["baseline_answer"].upper().split(";")[::-1])
    attent("score", run.folder, "--labels", write_rows(tmp_path / "labels.csv", rows))
    verdict = json.loads((run.folder / "score.json").read_text())
    assert verdict["gain"] == pytest.approx(100 * (len(rows) - 2) / 32)


@pytest.mark.parametrize("counts", [(10, 60, 50), (40, 40, 40), (0, 117, 3)])
def test_the_interval_holds_at_whichever_label_one_stops(counts):
    rng, effects = np.random.default_rng(0), np.repeat([-1, 0, 1], counts)
    misses = 0
    for _ in range(200):
        # The intervals are nested, so the last one misses if any before it did.
        gain = measured_gain([*rng.permutation(effects)[:60], *[None] * 60], [1] * 120, 100)
        misses += not gain.low <= effects.sum() <= gain.high
    assert misses <= 10


def test_the_interval_by_hand_and_with_only_the_wins_labelled():
    # After n wins, a bet of s on a true gain of 0 has grown by (1 + s)ⁿ. Their mean passes 40 at 7.
    lows = [measured_gain([1] * n + [None] * 10_000, [1] * (10_000 + n), 100).low for n in (6, 7)]
    assert lows[0] < 0 < lows[1]
    gain = measured_gain([1, None] * 50, [1] * 100, 100)
    assert gain.low <= 0
