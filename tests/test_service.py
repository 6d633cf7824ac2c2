"""An `Adapter` that is left running: background learning, streams, status and autosave."""

import gc
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
import threadpoolctl
from prometheus_client import CollectorRegistry

from attent_jax import Adapter, InputError
from attent_jax.api import learner
from tests.speed import slow
from tests.videos import write_video
from tests.world import dimmed, glared, scenes

DIM = dimmed(scenes(48))


@pytest.fixture
def make(world):
    def made(**settings):
        plain = {"method": "recolour+tent", "lr": 0.1, "batch_size": 8}
        return Adapter(
            world.model, stats=world.stats, **({} if "recipe" in settings else plain) | settings
        )

    return made


@pytest.fixture
def gate(monkeypatch):
    """Holds each background step until it is let through."""
    entered, allowed, step = threading.Semaphore(0), threading.Semaphore(0), learner.step

    def held(*arguments):
        entered.release()
        assert allowed.acquire(timeout=60)
        return step(*arguments)

    monkeypatch.setattr(learner, "step", held)
    return entered, allowed


def until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def answers(stream, images):
    return np.array([answer.probabilities for answer in stream.predict_each(images)])


def ours():
    return [thread.name for thread in threading.enumerate() if thread.name.startswith("attent-")]


@pytest.mark.slow
def test_a_learner_that_keeps_up_gives_the_blocking_answers_and_ends(make):
    expected, found = answers(make(recipe="auto"), DIM), []
    with make(recipe="auto", background=True) as adapter:
        for end in (16, 32, 48):
            found.append(answers(adapter, DIM[end - 16 : end]))
            until(lambda end=end: adapter.status["default"].learnt == end)
        assert adapter.status["default"].adapting and adapter.drift > 1
    np.testing.assert_allclose(np.concatenate(found), expected, atol=1e-5)
    assert not ours()


@pytest.fixture
def two_blas_threads():
    """The tests' own setting is one thread, which would hide a missing limit."""
    import scipy.linalg  # noqa: F401  # its BLAS is the one that JAX calls

    # threadpoolctl ignores all other threads while the one that has set a limit lives.
    with ThreadPoolExecutor(1) as brief:
        limits = brief.submit(threadpoolctl.threadpool_limits, 2, "blas").result()
    yield
    with ThreadPoolExecutor(1) as brief:
        brief.submit(limits.restore_original_limits).result()


def test_blas_has_one_thread_during_a_background_step_and_only_then(make, gate, two_blas_threads):
    def threads():
        found = threadpoolctl.threadpool_info()
        return {each["num_threads"] for each in found if each["user_api"] == "blas"}

    entered, allowed = gate
    with make(background=True) as adapter:
        before = threads()
        assert 2 in before
        allowed.release(2)  # the steps of warming up, which another thread takes
        adapter.warm_up()
        assert entered.acquire(timeout=0) and entered.acquire(timeout=0)
        answers(adapter, DIM[:8])
        assert entered.acquire(timeout=60)
        during = threads()
        allowed.release()
        until(lambda: adapter.status["default"].learnt == 8)
        assert (during, threads()) == ({1}, before)


def test_an_adapter_that_is_let_go_of_ends_its_threads(make, tmp_path):
    stream = make(background=True, autosave=tmp_path).stream("a")
    gc.collect()
    assert len(ours()) == 2
    del stream
    gc.collect()
    assert not ours()


def test_answers_do_not_wait_and_streams_take_turns(make, gate):
    entered, allowed = gate
    with make(background=True) as adapter:
        busy, quiet = adapter.stream("busy"), adapter.stream("quiet")
        first = answers(busy, DIM[:8])
        assert entered.acquire(timeout=60)
        np.testing.assert_array_equal(answers(busy, DIM)[:8], first)
        answers(quiet, DIM[:8])
        assert (busy.status.answered, busy.status.learnt, busy.status.dropped) == (56, 0, 32)
        allowed.release(2)
        until(lambda: quiet.status.learnt)
        assert busy.status.learnt == 8
        allowed.release(2)
        until(lambda: busy.status.learnt == 24)


@pytest.mark.parametrize("change", ["reset", "freeze"])
def test_a_step_that_was_overtaken_is_not_published(make, gate, change):
    with make(background=True) as adapter:
        first = answers(adapter, DIM[:8])
        assert gate[0].acquire(timeout=60)
        getattr(adapter, change)()
        gate[1].release()
    np.testing.assert_array_equal(answers(adapter, DIM[:8]), first)


def test_a_failure_leaves_the_last_good_state_and_learning_goes_on(make, monkeypatch):
    step = learner.step

    def poisoned(*arguments):
        state, report = step(*arguments)
        return jax.tree.map(lambda x: x * np.nan if x.dtype == "float32" else x, state), report

    with make(background=True) as adapter:
        stream, seen = adapter.stream("a"), []
        for failures, broken in enumerate([poisoned, lambda *_: 1 / 0], 1):
            monkeypatch.setattr(learner, "step", broken)
            seen.append(answers(stream, DIM[:8]))
            until(lambda failures=failures: stream.status.failures == failures)
        assert "division by zero" in stream.status.last_failure
        monkeypatch.setattr(learner, "step", step)
        np.testing.assert_array_equal(answers(stream, DIM[:8]), seen[0])
        until(lambda: stream.status.learnt == 8)
        assert stream.status.dropped == 16


@pytest.mark.parametrize("background", [slow(False), True])
def test_nothing_compiles_after_warming_up(make, background, tmp_path, caplog):
    with make(background=background) as adapter:
        adapter.warm_up()
        assert adapter.status["default"].answered == 0
        jax.config.update("jax_log_compiles", True)  # on every thread
        try:
            for name in "ab":
                answers(stream := adapter.stream(name), DIM[:16])
                until(lambda stream=stream: stream.status.learnt == 16)
                stream.save(tmp_path / "save.npz")
                stream.restore(tmp_path / "save.npz")
                stream.freeze()
                answers(stream, DIM[:9])
        finally:
            adapter.close()
            jax.config.update("jax_log_compiles", False)
    assert "Compiling" not in caplog.text


def test_streams_are_apart_limited_and_removable(make):
    adapter = make(max_streams=2)
    expected = answers(adapter, DIM)
    dim, bright, found = adapter.stream("dim"), adapter.stream("bright"), []
    for image, other in zip(DIM, glared(scenes(48)), strict=True):
        bright.predict(other)
        found.append(adapter.stream("dim").predict(image).probabilities)
    np.testing.assert_array_equal(found, expected)
    with pytest.raises(InputError, match="max_streams"):
        adapter.stream("third")
    dim.remove()
    with pytest.raises(InputError, match="was removed"):
        dim.predict(DIM[0])
    np.testing.assert_array_equal(answers(adapter.stream("dim"), DIM), expected)
    for name in ("", 3, "x" * 201):
        with pytest.raises(InputError, match="cannot name a stream"):
            adapter.stream(name)


def test_prometheus_reads_the_status(make):
    adapter, registry, name = make(), CollectorRegistry(), 'gate "1"'
    registry.register(adapter.collector())
    answers(adapter.stream(name), DIM[:11])
    expected = {"images_answered_total": 11, "images_learnt_total": 8, "adapting": 1}
    for metric, value in (expected | {"drift": adapter.stream(name).drift}).items():
        assert registry.get_sample_value(f"attent_{metric}", {"stream": name}) == value


@pytest.mark.slow
def test_a_restart_goes_on_from_the_autosave(make, tmp_path):
    names, expected = ["rtsp://gate/../1", "Gate", "gate"], answers(make(), DIM)
    with make(autosave=tmp_path, autosave_every=0.01) as adapter:
        for name in (*names, "gone"):
            answers(adapter.stream(name), DIM[:21])
        until(lambda: len(list(tmp_path.glob("*.npz"))) == 4)
        adapter.stream("gone").remove()
        with pytest.raises(InputError, match="another Adapter"):
            make(autosave=tmp_path)
    saved = {file: file.read_bytes() for file in tmp_path.glob("*.npz")}
    with pytest.raises(InputError, match="--lr"):
        make(autosave=tmp_path, lr=0.5)
    assert saved == {file: file.read_bytes() for file in tmp_path.glob("*.npz")}

    (leftover := tmp_path / ".partial-0123abcd").write_text("half a save")
    with make(autosave=tmp_path) as adapter:
        assert set(adapter.status) == {"default", *names} and not leftover.exists()
        for name in names:
            np.testing.assert_array_equal(answers(adapter.stream(name), DIM[21:]), expected[21:])
            assert adapter.status[name].answered == 48


def test_a_failed_save_is_reported_and_the_next_is_made(make, tmp_path, monkeypatch):
    with make(autosave=tmp_path, autosave_every=0.01) as adapter:
        with monkeypatch.context() as patch:
            patch.setattr(np, "savez", lambda *_, **__: open(tmp_path / "no/folder"))  # noqa: PTH123, SIM115
            adapter.predict(DIM[0])
            until(lambda: adapter.status["default"].failures)
        until(lambda: list(tmp_path.glob("*.npz")))
    assert "a save failed" in adapter.status["default"].last_failure


@pytest.mark.slow
def test_the_cameras_example(world, tmp_path):
    videos = [
        write_video(tmp_path / f"{n}.mp4", x, rate=20) for n, x in enumerate([DIM, scenes(48)])
    ]
    command = [
        sys.executable,
        Path(__file__).parents[1] / "examples/cameras.py",
        *videos,
        "--fps",
        "20",
    ]
    command += ["--model", world.model, "--stats", world.stats, "--state", tmp_path / "state"]
    *_, dim, clean = subprocess.check_output(command, text=True).splitlines()
    assert "answered=48" in dim and "adapting=True" in dim and "adapting=False" in clean
    assert len(list(tmp_path.glob("state/*.npz"))) == 2
