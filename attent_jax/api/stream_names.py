"""What a stream is called in files, metrics and logs. People name a camera by its address."""

import hashlib
import re
from functools import lru_cache

# All that stands before the host of an address, even if the password itself has an @ or a /.
_LOGIN = re.compile(r"(?<=://).*@|^[^/@:\s]+:[^\s]*@", re.S)
# Cameras also take a login as parameters, in the query or in the path.
_PARAMETER = re.compile(
    r"((?:pass|pwd|pw|secret|token|key|auth|sig|credential|session|user|usr|login)[\w.-]*=)[^&;]+",
    re.I,
)
_MARK = re.compile(r" #[0-9a-f]{8}$")  # of a name that has been through this already


@lru_cache(maxsize=2**17)
def public_name(name: str) -> str:
    """Returns the name without any credentials. A hash keeps apart names that differ only there."""
    unmarked = _MARK.sub("", name)
    plain = _LOGIN.sub("", unmarked)
    plain = _PARAMETER.sub(r"\1", plain) if "/" in plain or "?" in plain else plain
    if plain == unmarked:
        return name
    # The hash is short and slow to compute, so that it is of no use for guessing the password.
    text = name.encode(errors="backslashreplace")
    hashed = hashlib.scrypt(text, salt=b"attent-jax", n=2**13, r=8, p=1, dklen=4).hex()
    return f"{plain} #{hashed}"
