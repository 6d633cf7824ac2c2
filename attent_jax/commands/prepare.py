"""`attent prepare`: check a released archive and unpack it."""

from pathlib import PurePosixPath

from attent_jax.commands.options import Prepare
from attent_jax.core.errors import InputError
from attent_jax.core.paths import as_path, is_file
from attent_jax.core.progress import progress, say
from attent_jax.core.storage import check_folder, staged
from attent_jax.data.archives import expected_checksum, unpack, verify
from attent_jax.data.corruptions.catalogue import parse_severities


def prepare(settings: Prepare) -> None:
    archive, out = as_path(settings.archive), as_path(settings.out)
    severities = parse_severities(settings.severities)
    if not is_file(archive):
        raise InputError(f"{archive} is not a file: give a downloaded archive")
    check_folder(out)
    checksum, size = settings.checksum or expected_checksum(archive), archive.stat().st_size

    def check_target(name: PurePosixPath) -> None:
        if (out / name).exists():
            raise InputError(
                f"{out / name} already exists and was left as it is: name another --out, or other "
                "--severities"
            )

    with staged(out) as folder:
        with progress("checking", size, "bytes") as advance:
            verify(archive, checksum, advance)
        with progress("unpacking", size, "bytes") as advance:
            files = unpack(archive, folder, severities, check_target, advance)
        if not files:
            raise InputError(f"{archive} has none of --severities {settings.severities}: change it")
    say(f"The checksum is right. Unpacked {files} files into {out}")
