"""`attent prepare`: check a released archive and unpack it."""

from dataclasses import dataclass
from pathlib import PurePosixPath

from attent_jax.core.errors import InputError
from attent_jax.core.paths import as_path, is_file, local_copy
from attent_jax.core.progress import progress
from attent_jax.core.settings import required, setting
from attent_jax.core.storage import check_folder, staged
from attent_jax.data.archives import expected_checksum, unpack, verify
from attent_jax.data.corruptions.catalogue import parse_severities


@dataclass(frozen=True)
class Prepare:
    """Check a released benchmark archive against its checksum, and unpack it."""

    archive: str = required("such as noise.tar or CIFAR-10-C.tar", "ARCHIVE", positional=True)
    out: str = required("the folder to unpack into; several archives may share one", "DIR")
    severities: str = setting("1,2,3,4,5", "those of ImageNet-C to unpack", "LIST")
    checksum: str | None = setting(None, "MD5 or SHA-256, for an archive that is not known", "HEX")


def prepare(settings: Prepare) -> None:
    archive, out = as_path(settings.archive), as_path(settings.out)
    severities = parse_severities(settings.severities)
    if not is_file(archive):
        raise InputError(f"{archive} is not a file: give a downloaded archive")
    check_folder(out)
    archive = local_copy(archive)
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
            raise InputError(
                f"{archive} has no files of --severities {settings.severities}: ask for others"
            )
    print(f"The checksum is right. Unpacked {files} files into {out}")
