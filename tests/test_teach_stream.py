"""`teach` and `questions` of an Adapter's streams."""

import numpy as np
import pytest

from attent_jax import Adapter, InputError
from tests.samples import HF
from tests.taught import NAMES, coloured, names_of, other_camera
from tests.world import plain_outputs

CLASSES = np.arange(64) % 4
NIGHT, LATER = (other_camera(coloured(CLASSES, seed)) for seed in (1, 2))


def adapter_for(shifted, **settings):
    return Adapter(shifted.model, method="source", **settings)


def accuracy(stream, images):
    return np.mean([x.index for x in stream.predict_each(images)] == CLASSES)


def test_answered_questions_teach_one_stream_and_survive_a_restart(shifted, tmp_path):
    truth = {image.tobytes(): NAMES[x] for image, x in zip(NIGHT, CLASSES, strict=True)}
    adapter = adapter_for(shifted, questions=48, autosave=tmp_path / "state", autosave_every=3600)
    gate = adapter.stream("gate")
    assert accuracy(gate, NIGHT) < 0.65
    asked = gate.questions(12)
    assert len({x.tobytes() for x in asked} & {x.tobytes() for x in NIGHT[-48:]}) == 12
    for image in asked:
        gate.teach(image, truth[image.tobytes()])
    assert not {x.tobytes() for x in asked} & {x.tobytes() for x in gate.questions(100)}
    [file] = (tmp_path / "state").glob("stream-gate-*")
    (other := adapter_for(shifted)).restore(file)  # as it lies there before any `close`

    assert accuracy(gate, LATER) > 0.9 and accuracy(adapter, LATER) < 0.65
    assert accuracy(gate, coloured(CLASSES, 3)) > 0.95
    assert np.array_equal(
        other.predict(LATER[0]).probabilities, gate.predict(LATER[0]).probabilities
    )
    assert other.status["default"].labels == 12
    value, low, high = gate.status.accuracy
    assert 60 < low < value <= high <= 100
    gate.reset()
    assert accuracy(gate, LATER) < 0.65 and gate.status.labels == 0
    adapter.close()


def test_one_label_acts_at_once_and_a_second_corrects_it(shifted, tmp_path):
    adapter, image = adapter_for(shifted), coloured([4], 0)[0]
    for label, name in [("yelow", "yelow"), ("Red", "red"), ("yellow", "yellow"), (4, "yellow")]:
        adapter.teach(image, label)
        assert adapter.predict(image).name == name
    assert adapter.status["default"].labels == 1

    adapter.export(tmp_path / "exported")
    assert names_of(tmp_path / "exported") == [*NAMES, "yellow"]
    logits = plain_outputs(tmp_path / "exported", image[None]).logits[0]
    np.testing.assert_allclose(
        np.exp(logits) / np.exp(logits).sum(), adapter.predict(image).probabilities, atol=1e-4
    )


def test_a_bad_label_changes_nothing(shifted):
    adapter = adapter_for(shifted)
    for label, said in [
        (4, "0 to 3"),
        ("gren", "is it 'green'"),
        (True, "wrong kind"),
        ("?", "no class"),
    ]:
        with pytest.raises(InputError, match=said):
            adapter.teach(NIGHT[0], label)
    assert adapter.status["default"].labels == 0
    with pytest.raises(InputError, match="questions=256"):
        adapter.questions(3)
    with pytest.raises(InputError, match="attent collect"):
        Adapter(HF, method="source").teach(NIGHT[0], 0)
