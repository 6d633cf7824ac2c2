"""Opens each model, data set and statistics folder once, however many plans use it."""

from collections.abc import Hashable, Sequence
from functools import cache

from attent_jax.assembly.images import OpenedData, labelling_of, read_frost
from attent_jax.assembly.models import open_model, with_classes_of
from attent_jax.assembly.statistics import read_statistics
from attent_jax.core.run_settings import RunSettings
from attent_jax.data.corruptions.catalogue import Corruption, check_known, parse_corrupt_flag
from attent_jax.data.dataset import Dataset
from attent_jax.data.sources import open_data
from attent_jax.data.streams import corruptions_in_turn
from attent_jax.data.twins import CleanFolder
from attent_jax.models.checkpoint import Checkpoint


def corruptions_of(settings: RunSettings) -> list[Corruption]:
    """Returns the corruptions in the order of the stream."""
    asked = parse_corrupt_flag(settings.corruption.corrupt)
    return corruptions_in_turn(asked, settings.stream.stream)


class Library:
    def __init__(self) -> None:
        self.statistics, self.clean_photos = cache(read_statistics), cache(CleanFolder)
        self._model, self._data, self._frost = (
            cache(open_model),
            cache(open_data),
            cache(read_frost),
        )
        self._uncorrupted: dict[Hashable, Sequence[Dataset]] = {}
        self._zero_shot: dict[Hashable, Checkpoint] = {}

    def images(self, settings: RunSettings) -> OpenedData:
        reading, corruptions = settings.reading, corruptions_of(settings)
        frost = self._frost(settings.corruption.frost)
        key = (settings.data, labelling_of(reading), reading.fps)
        datasets = self._uncorrupted.get(key) or self._data(
            *key[:2], tuple(corruptions), fps=reading.fps
        )
        if datasets[0].corruption is None:  # then one listing serves every corruption
            self._uncorrupted[key] = datasets
            check_known(corruptions)
        return OpenedData(datasets, reading, corruptions, frost)

    def model(self, settings: RunSettings) -> Checkpoint:
        """The data is opened first, because its mistakes are found sooner than a model loads."""
        dataset = None if settings.data is None else self.images(settings).datasets[0]
        checkpoint = self._model(settings.model)
        if checkpoint.text_tower is None or dataset is None:
            return checkpoint
        key = (settings.model, settings.data, labelling_of(settings.reading))
        if key not in self._zero_shot:
            self._zero_shot[key] = with_classes_of(dataset, checkpoint, settings.model)
        return self._zero_shot[key]
