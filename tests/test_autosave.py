"""What a service keeps on disk and shows to others."""

import errno
import os
import stat

import pytest
from prometheus_client import CollectorRegistry, generate_latest

from attent_jax import Adapter
from attent_jax.api import autosave
from attent_jax.api.stream_names import public_name
from tests.samples import HF
from tests.world import scenes


def saving(folder):
    return Adapter(HF, method="neo", batch_size=2, autosave=folder, autosave_every=3600)


def test_a_freeze_is_on_disk_at_once_and_outlives_a_restart(tmp_path):
    with saving(tmp_path / "state") as adapter:
        adapter.stream("gate").freeze()
        [file] = (tmp_path / "state").glob("*.npz")
        (other := Adapter(HF, method="neo", batch_size=2)).restore(file)
        list(other.predict_each(scenes(4)))
        assert other.status["default"].learnt == 0
    for learnt in (0, 4):
        with saving(tmp_path / "state") as adapter:
            list(adapter.stream("gate").predict_each(scenes(4)))
            assert adapter.status["gate"].learnt == learnt
            adapter.stream("gate").unfreeze()


def test_an_adapters_own_stream_goes_on_after_a_restart(tmp_path):
    unbroken = Adapter(HF, method="neo", batch_size=2).predict_each(scenes(6))
    answers = []
    for images in (scenes(6)[:3], scenes(6)[3:]):
        with saving(tmp_path / "state") as adapter:
            answers += adapter.predict_each(images)
    assert [x.confidence for x in answers] == pytest.approx([x.confidence for x in unbroken])


def test_close_raises_if_the_last_save_fails(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (adapter := saving(tmp_path / "state")).predict(scenes(1)[0])
    monkeypatch.setattr(autosave, "write_snapshot", fail)
    with pytest.raises(OSError, match=r"last save .* No space"):
        adapter.close()
    adapter.save(tmp_path / "rescued.npz")
    saving(tmp_path / "state").close()  # the folder was let go of


@pytest.mark.parametrize(
    "address",
    [
        "rtsp://admin:hunter2@camera.example/1",
        "rtsp://admin:hunter2/@hunter2@camera.example/1",
        "admin:hunter2@camera.example/1",
        "https://hunter2@camera.example/1",
        "http://camera.example/video.cgi?user=admin&pwd=hunter2&channel=1",
        "rtsp://camera.example/user=admin_password=hunter2_channel=1",
        "https://camera.example/live?access_token=hunter2",
    ],
)
def test_a_streams_public_name_has_no_credentials_and_is_still_its_own(address):
    name = public_name(address)
    assert "hunter2" not in name and "camera.example" in name
    assert name == public_name(name) != public_name(address.replace("hunter2", "hunter3"))


@pytest.mark.parametrize("name", ["gate", "rtsp://camera.example:554/1?channel=2", "me@home"])
def test_any_other_name_stays_as_it_is(name):
    assert public_name(name) == name


def test_saves_are_private_and_hold_no_password(tmp_path):
    address, registry = "rtsp://admin:hunter2@camera.example/1", CollectorRegistry()
    with saving(folder := tmp_path / "state") as adapter:
        adapter.stream(address).predict(scenes(1)[0])
        adapter.save(tmp_path / "saved.npz")
        registry.register(adapter.collector())
        assert b"camera.example" in (metrics := generate_latest(registry))
    [file] = folder.glob("*.npz")
    assert b"hunter2" not in metrics + file.name.encode() + file.read_bytes()
    modes = [stat.S_IMODE(x.stat().st_mode) for x in (folder, file, tmp_path / "saved.npz")]
    assert modes == [0o700, 0o600, 0o600]
    with saving(folder) as adapter:
        assert adapter.stream(address).status.answered == adapter.status[address].answered == 1
