"""Heads from the names of the classes, against transformers' CLIP and SigLIP."""

import json
import shutil

import jax
import numpy as np
import pytest
import scipy.special

import attent_jax
from attent_jax.data.labels.names import spoken
from attent_jax.models import zero_shot
from tests import samples
from tests.families import CLASSES, FAMILIES, IMAGES, THEIRS

CLIP, SIGLIP = FAMILIES / "hf_clip", FAMILIES / "hf_siglip"
PROMPTS = ["a photo of a {}", "the {}"]


@pytest.fixture
def names(tmp_path):
    (tmp_path / "names.txt").write_text("\n".join(CLASSES))
    return tmp_path / "names.txt"


def logits_of(model, classes, prompt):
    network, frozen = attent_jax.load(model, classes=classes, prompt=prompt)
    return jax.jit(network)(frozen.weights, IMAGES).logits


@pytest.mark.parametrize("model", [CLIP, SIGLIP], ids=["clip", "siglip"])
def test_one_prompt_and_the_mean_of_two_give_transformers_logits(model, names):
    for prompt, key in [(PROMPTS[0], model.name), (PROMPTS, f"{model.name}/two prompts")]:
        np.testing.assert_allclose(logits_of(model, names, prompt), THEIRS[key], atol=1e-4)


@pytest.mark.parametrize(
    ("model", "probabilities"),
    [(CLIP, lambda x: scipy.special.softmax(x, axis=1)), (SIGLIP, scipy.special.expit)],
    ids=["clip", "siglip"],
)
def test_a_confidence_is_what_the_head_means(attent, names, tmp_path, model, probabilities):
    np.savez(tmp_path / "x.npz", images=IMAGES)
    flags = ("--classes", names, "--prompt", PROMPTS[0], "--prompt", PROMPTS[1], "--no-shuffle")
    run, p = (
        attent.adapt(tmp_path / "x.npz", *flags, model=model),
        THEIRS[f"{model.name}/two prompts"],
    )
    assert run.column("class_name") == [CLASSES[index] for index in p.argmax(1)]
    np.testing.assert_allclose(run.column("confidence", float), probabilities(p).max(1), atol=1e-4)


def test_the_head_is_built_once_and_again_if_its_file_is_damaged(names, tmp_path, monkeypatch):
    monkeypatch.setattr(zero_shot, "cache_folder", lambda: tmp_path)
    encode, calls = zero_shot._encoded, []
    monkeypatch.setattr(zero_shot, "_encoded", lambda *x: calls.append(1) or encode(*x))
    for damage, expected_calls in [(False, 1), (False, 1), (True, 2)]:
        if damage:
            next(tmp_path.rglob("heads/*.npz")).write_bytes(b"PK")
        np.testing.assert_allclose(logits_of(CLIP, names, PROMPTS[0]), THEIRS["hf_clip"], atol=1e-4)
        assert len(calls) == expected_calls


def test_class_folders_name_the_classes(attent, pets, tmp_path):
    (tmp_path / "three.txt").write_text("cat\ndog\nlynx\n")
    named = attent.adapt(pets, "--classes", tmp_path / "three.txt", model=SIGLIP)
    run = attent.adapt(pets, model=SIGLIP)
    assert run.answers == named.answers and run.result["error"] is not None
    assert run.result["zero_shot_classes"] == ["cat", "dog", "lynx"]


@pytest.mark.slow
def test_statistics_hold_for_other_texts_as_far_as_the_head(attent, pets, names):
    stats = attent.collect(pets, model=SIGLIP)
    flags = ("--stats", stats, "--classes", names)
    run = attent.adapt(pets, *flags, model=SIGLIP, method="attent+tent")
    assert run.column("loss", float, "steps")[0] > 0
    assert "these classes" in attent.refuses_to_adapt(pets, *flags, model=SIGLIP, method="cfa")


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("n01440764", "tench"),
        ("n99999999 sea cow, manatee", "sea cow"),
        ("golden_retriever", "golden retriever"),
        ("Paris, France", "Paris, France"),
    ],
)
def test_a_name_as_it_stands_in_a_sentence(name, said):
    assert spoken(name) == said


@pytest.mark.parametrize(
    ("model", "data", "flags", "named"),
    [
        (CLIP, "cat", [], "--classes"),
        (CLIP, ".", ["--prompt", "a photo"], "{}"),
        (CLIP, ".", ["--prompt", "a " * 12 + "{}"], "tokens"),
        (samples.HF, ".", ["--prompt", "a {}"], "text tower"),
    ],
)
def test_bad_input(attent, pets, model, data, flags, named):
    assert named in attent.refuses_to_adapt(pets / data, *flags, model=model)


def test_names_that_the_model_reads_alike_are_refused(tmp_path):
    (names := tmp_path / "names.txt").write_text("cat\nokapi\nzebu")
    with pytest.raises(attent_jax.InputError, match=r"\(zebu\) as class 1.*--trust-classes"):
        attent_jax.load(CLIP, classes=names)
    kernel = attent_jax.load(CLIP, classes=names, trust_classes=True)[1].weights["head/kernel"]
    np.testing.assert_array_equal(kernel[:, 1], kernel[:, 2])


def test_texts_are_in_lower_case_for_a_tokenizer_that_keeps_capitals(tmp_path):
    folder = shutil.copytree(SIGLIP, tmp_path / "siglip2")
    tokenizer = json.loads((folder / "tokenizer.json").read_text()) | {"normalizer": None}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (names := tmp_path / "names.txt").write_text("\n".join(CLASSES).title())
    logits = logits_of(folder, names, "A Photo of a {}")
    np.testing.assert_allclose(logits, THEIRS["hf_siglip"], atol=1e-4)
