"""All the labels that a run has been given, for `label`, `teach` and `score`."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from attent_jax.commands.options import GivenLabels
from attent_jax.commands.reopening import FinishedRun
from attent_jax.core.errors import InputError
from attent_jax.core.paths import as_path
from attent_jax.data.dataset import Numbering
from attent_jax.data.labels.columns import Columns
from attent_jax.data.labels.label_files import LabelsFile, labels_of, read_rows, warn_of_strangers
from attent_jax.data.labels.names import fold
from attent_jax.data.labels.new_classes import Understood, spellings, understand
from attent_jax.data.labels.numbering import read_numbering
from attent_jax.reports.verdict.answers import Answers, read_answers
from attent_jax.stored.labels import LabelSheet, cell_finder, starts_like_a_sheet
from attent_jax.stored.scores import SCORE, read_score
from attent_jax.stored.tables import from_cell


class KnownLabels(NamedTuple):
    classes: dict[int, int]  # by the image's place in `RunLabels.files`, in the order of asking
    new_names: tuple[str, ...]
    asked: list[int]  # all that need not be asked about again, labelled or not


class RunLabels:
    def __init__(self, run: FinishedRun) -> None:
        self.run = run
        self.answers: Answers = read_answers(run.folder, run.result)
        self.files = list(dict.fromkeys(self.answers.files))
        self.sheet = LabelSheet(run.folder, self.files)

    @cached_property
    def _classes(self) -> tuple[Sequence[str] | None, int]:
        return self.run.checkpoint.class_names, self.run.checkpoint.config.classes

    @cached_property
    def class_labels(self) -> list[str]:
        return spellings(*self._classes)

    @cached_property
    def _from_zero(self) -> Numbering:
        """Our lists show no numbers, so their user has no reason to start counting at 1."""
        return Numbering() if any(map(str.isdecimal, self.class_labels)) else Numbering(first=0)

    def understand(self, texts: Mapping[int, str]) -> Understood:
        """Reads labels as `labels.csv` spells them."""
        try:
            return understand(filter(None, texts.values()), *self._classes, given=self._from_zero)
        except InputError as error:
            raise InputError(f"in {self.sheet.path}, {error}") from None

    def of_the_data(self) -> dict[int, int]:
        places = {file: place for place, file in enumerate(self.files)}
        pairs = zip(self.answers.files, self.answers.labels, strict=True)
        return {places[file]: int(label) for file, label in pairs if label}

    def known(self, given: GivenLabels = GivenLabels()) -> KnownLabels:
        """Joins `labels.csv`, the labels that `score` has kept, and any file that is `given`.

        Where they disagree, the given file wins, and then `labels.csv`.
        """
        texts = self.sheet.read()
        classes, new_names = self._by_image(texts, self.understand(texts), ())
        kept = read_score(self.run.folder / SCORE).get("labels", {})
        for place, file in enumerate(self.files if kept else ()):
            if (
                isinstance(label := kept.get(file), str)
                and label.isdecimal()
                and not texts.get(place)
            ):
                classes[place] = int(label)
        if given.labels is not None:
            further, new_names = self._by_image(*self._read(given), new_names)
            classes |= further
        return KnownLabels(classes, new_names, list(texts | classes))

    def _by_image(
        self, texts: Mapping[int, str], found: Understood, earlier: tuple[str, ...]
    ) -> tuple[dict[int, int], tuple[str, ...]]:
        """Numbers the new classes after those that were met `earlier`."""
        count, known = self._classes[1], set(map(fold, earlier))
        names = (*earlier, *(name for name in found.new_names if fold(name) not in known))
        places = [
            *range(count),
            *(count + list(map(fold, names)).index(fold(x)) for x in found.new_names),
        ]
        return {n: places[found.classes[x]] for n, x in texts.items() if x in found.classes}, names

    def _read(self, given: GivenLabels) -> tuple[dict[int, str], Understood]:
        path, columns = as_path(str(given.labels)), Columns(given.image_column, given.label_column)
        numbering = read_numbering(given.label_names, given.first_label)
        if not path.exists():
            raise InputError(f"--labels {path} does not exist: check the path")
        rows = read_rows(path, find := cell_finder(self.files))
        if columns.label is None and starts_like_a_sheet(rows):
            columns = columns._replace(label="label")  # which may be blank in most rows
        found = labels_of(LabelsFile(path, columns), rows, self.files, find)
        warn_of_strangers(path, found)
        texts = {image: from_cell(text) for image, text in found.texts.items()}
        if not texts:
            raise InputError(f"{path} labels no image: fill in its labels, or give --label-column")
        is_ours = path.parent.absolute() == self.run.folder.absolute() and numbering == Numbering()
        numbering = self._from_zero if is_ours else numbering
        return texts, understand(texts.values(), *self._classes, found.numbering, numbering)
