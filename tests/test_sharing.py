"""How an `Adapter`'s streams share passes, the CPU and a start."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from attent_jax import Adapter, InputError
from attent_jax.api import learner, service
from attent_jax.api.batching import Batcher
from attent_jax.api.programs import Predicted
from tests.samples import HF
from tests.world import dimmed, scenes


def test_images_that_come_during_a_pass_share_the_next_if_their_weights_are_the_same():
    passes, may_end = [], threading.Event()

    def predict(_, state, images):
        passes.append((state, images.tolist()))
        assert may_end.wait(60)
        if state == "broken":
            raise FloatingPointError
        return Predicted(images, -images, None)

    programs, batcher = (
        SimpleNamespace(source=None, predict=predict, pass_sizes=(1, 2)),
        Batcher(lambda _: 0),
    )
    with ThreadPoolExecutor(6) as pool:
        asked = []
        for number, state in enumerate(["a", "a", "b", "a", "a", "broken"]):
            asked.append(pool.submit(batcher.answers, programs, state, [np.array(number)]))
            while not passes or len(batcher._waiting) <= number:
                time.sleep(0.001)
        may_end.set()
    assert passes[:4] == [("a", [0]), ("a", [1, 3]), ("b", [2]), ("a", [4])]
    assert [each.result()[0].logits for each in asked[:5]] == [0, -1, -2, -3, -4]
    assert isinstance(asked[5].exception(), FloatingPointError)
    assert batcher.answers(programs, "a", [np.array(7)])[0].logits == -7


def test_passes_pause_only_once_earlier_gaps_are_used_up():
    starts = []

    def predict(_, state, images):
        starts.append(time.perf_counter())
        return Predicted(images, images, None)

    programs = SimpleNamespace(source=None, predict=predict, pass_sizes=(1,))
    Batcher(lambda _: 1.1).answers(programs, None, [np.array(0)] * 3)  # it has 2 s of credit
    assert starts[1] - starts[0] < 1 and starts[2] - starts[0] >= 0.2


@pytest.mark.slow
def test_a_new_shift_has_a_quarter_of_the_time_and_resting_streams_share_passes(world, monkeypatch):
    pauses, step = [], learner.step

    def recorded(*arguments):
        pauses.append(adapter._service._learner.pause_after(57))
        return step(*arguments)

    monkeypatch.setattr(learner, "step", recorded)
    with Adapter(world.model, stats=world.stats, background=True, learn_for=16) as adapter:
        states = []
        for images in (scenes(16), *np.split(dimmed(scenes(48)), 3)):
            learnt = adapter.status["default"].learnt
            list(adapter.predict_each(images))
            while adapter.status["default"].learnt == learnt:
                assert not adapter.status["default"].failures
                time.sleep(0.01)
            programs, now = adapter._feed.to_save()
            states.append(programs.answering(now.state) is programs.first_state)
    # Clean; the shift's first step; the step after it has learnt; and when it has no more to learn.
    assert pauses == pytest.approx([3, 19, 19, 3])
    assert states == [True, False, False, False]


def test_a_saved_stream_is_read_when_it_is_first_used(tmp_path, monkeypatch):
    def opened():
        return Adapter(HF, method="neo", batch_size=2, autosave=tmp_path)

    with opened() as adapter:
        for name in "abc":
            list(adapter.stream(name).predict_each(scenes(3)))
        expected = adapter.status
    files = {file: file.stat().st_ino for file in tmp_path.glob("*.npz")}
    read, calls = service.read_snapshot, []
    monkeypatch.setattr(service, "read_snapshot", lambda *x: calls.append(x[0]) or read(*x))
    with opened() as adapter:
        assert adapter.status == expected and not calls
        adapter.stream("a").predict(scenes(1)[0])  # which fills the batch that was waiting
        assert adapter.stream("a").status.learnt == 4 and adapter.stream("b").status.learnt == 2
        assert len(calls) == 2
    assert [file for file in files if file.stat().st_ino != files[file]] == calls[:1]

    with opened() as adapter:
        calls[1].write_bytes(b"damaged")
        with pytest.raises(InputError, match="cannot read"):
            adapter.stream("b")
    assert calls[1].read_bytes() == b"damaged"
