"""What `--drift auto` can choose at a step. `reports/choices.py` has the words for each choice.

The numbers start at 1, because a whole-number metric is 0 at a step that only gathered images.
"""

from enum import IntEnum
from typing import NamedTuple


class MapChoice(IntEnum):
    """The metric `map_choice`: what the patches were recoloured to."""

    NONE = 1
    TO_SOURCE = 2
    TO_OWN_PAST = 3
    FILTER = 4  # to the source's spectrum, under a pixel-wise head


class WeightsChoice(IntEnum):
    """The metric `weights_choice`: which weights answered, and whether they then learnt."""

    SOURCE = 1
    LEARN = 2
    KEEP_LEARNT = 3


class Choice(NamedTuple):
    map: MapChoice
    weights: WeightsChoice
