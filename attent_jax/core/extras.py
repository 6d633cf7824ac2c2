"""Libraries that only some features need."""

from importlib.util import find_spec

from attent_jax.core.errors import InputError


def check_extra(extra: str, feature: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise InputError(
            f"{feature} needs {missing[0]}, which is not installed: pip install "
            f'"attent-jax[{extra}]", or ".[{extra}]" in a clone'
        )
