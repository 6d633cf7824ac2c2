"""What the engine writes beside a run: TensorBoard's events and compiled programs."""

import struct

import jax
from tensorboardX.proto.event_pb2 import Event

from attent_jax.engine import compile_cache
from attent_jax.engine.tensorboard import TensorBoard
from tests.buckets import MockBuckets


def test_a_flush_uploads_every_step_so_far(bucket):
    board = TensorBoard(f"{bucket}/logs", first_step=1)
    for step in range(1, 201):
        board.log(step, {"loss": step / 4})
    board.flush()
    [data], events = MockBuckets.objects.values(), []
    while data:
        [size] = struct.unpack_from("<Q", data)
        events.append(Event.FromString(data[12 : 12 + size]))
        data = data[16 + size :]
    board.close()
    logged = [(event.step, x.simple_value) for event in events for x in event.summary.value]
    assert logged == [(step, step / 4) for step in range(1, 201)]


def test_xlas_own_caches_are_kept_off_a_bucket(monkeypatch):
    settings = {}
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax.config, "update", settings.__setitem__)
    compile_cache.keep_compilations("runs/here")
    assert "jax_persistent_cache_enable_xla_caches" not in settings
    compile_cache.keep_compilations("gs://mock/run")
    assert settings["jax_persistent_cache_enable_xla_caches"] == "none"
