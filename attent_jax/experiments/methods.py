"""`attent methods`: the list of methods."""

from dataclasses import dataclass

from attent_jax.methods.catalogue import LEARNERS, LOSSES, RECOLOUR, STANDALONE


@dataclass(frozen=True)
class Methods:
    """List the methods, each with its paper."""


def methods(settings: Methods) -> None:
    for title, table in (
        ("Losses, which add, as in attent+tent:", LOSSES),
        ("Methods that losses can be added to, as in attent+sar:", LEARNERS),
        ("Alone or before any other, as in recolour+attent:", {"recolour": RECOLOUR}),
        ("Others:", STANDALONE),
    ):
        print(title)
        for name, listed in table.items():
            print(f"  {name:18} {listed.summary}" + (f" ({listed.paper})" if listed.paper else ""))
