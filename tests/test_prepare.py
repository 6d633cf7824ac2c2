import hashlib
import io
import tarfile

import pytest

from attent_jax.data import archives

FILES = [f"fog/{severity}/n01440764/a.JPEG" for severity in (1, 3, 5)]


def make_archive(path, names=FILES, link=None):
    with tarfile.open(path, "w:gz") as tar:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size = len(name)
            tar.addfile(member, io.BytesIO(name.encode()))
        if link:
            member = tarfile.TarInfo("link")
            member.type, member.linkname = tarfile.SYMTYPE, link
            tar.addfile(member)
    return path


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


def files_under(folder):
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())


def test_only_the_severities_asked_for_are_unpacked_and_more_can_join(
    attent, tmp_path, monkeypatch
):
    archive, out = make_archive(tmp_path / "weather.tar"), tmp_path / "out"
    monkeypatch.setitem(archives.RELEASES, "weather.tar", archives.Release(0, md5(archive)))
    attent("prepare", archive, "--out", out, "--severities", "5")
    assert files_under(out) == FILES[2:]
    assert (out / FILES[2]).read_text() == FILES[2]

    (out / FILES[2]).write_text("edited")
    assert "already exists" in attent.refuses("prepare", archive, "--out", out)
    assert files_under(out) == FILES[2:]
    attent("prepare", archive, "--out", out, "--severities", "1,3")
    assert files_under(out) == FILES
    assert (out / FILES[2]).read_text() == "edited"


def test_a_wrong_or_unknown_checksum_writes_nothing(attent, tmp_path):
    def refusal(name, *flags):
        return attent.refuses(
            "prepare", make_archive(tmp_path / name), "--out", tmp_path / "out", *flags
        )

    assert "33ffea4db4d93fe4a428c40a6ce0c25d" in refusal("weather.tar")
    assert "--checksum" in refusal("mine.tar")
    assert "'9'" in refusal("weather.tar", "--severities", "9")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("fault", ["parent", "absolute", "link", "cut"])
def test_a_bad_archive_leaves_nothing_inside_or_outside(attent, tmp_path, fault):
    extra = {"parent": ["../../escaped"], "absolute": [str(tmp_path / "escaped")]}.get(fault, [])
    archive = make_archive(
        tmp_path / "a.tar", FILES + extra, link=".." if fault == "link" else None
    )
    if fault == "cut":
        archive.write_bytes(archive.read_bytes()[:-45])
    assert "a.tar" in attent.refuses(
        "prepare", archive, "--out", tmp_path / "out", "--checksum", md5(archive)
    )
    assert list(tmp_path.iterdir()) == [archive]
