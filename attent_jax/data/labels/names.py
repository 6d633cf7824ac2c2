"""The names of a model's classes, and the spellings that count as the same name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from attent_jax.core.errors import DoubtError, InputError
from attent_jax.data import imagenet

WNID = re.compile(r"n\d{8}")


def fold(name: str) -> str:
    """Returns one spelling for names that differ in case, spacing or Unicode form."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def are_placeholders(names: Sequence[str] | None) -> bool:
    return names is None or all(name == f"LABEL_{index}" for index, name in enumerate(names))


def synonyms(name: str) -> set[str]:
    """Returns the parts of a name such as "n01440764 tench, Tinca tinca"."""
    return {fold(part) for part in re.split(r",|(?<=^n\d{8})\s", name)}


def spoken(name: str) -> str:
    """Returns a class's name as it would stand in a sentence: "tench" for "n01440764"."""
    known = imagenet.class_names()
    if WNID.fullmatch(name) and name not in known:
        raise InputError(
            f"the class {name} is a WordNet id that is not ImageNet's, and a text needs words: "
            f"list the classes with --classes FILE, each as in `{name} its name`"
        )
    words = known.get(name) or re.sub(rf"^{WNID.pattern}\s+", "", name)
    lists_synonyms = words != name or name in known.values()
    return (words.partition(",")[0] if lists_synonyms else words).replace("_", " ")


def are_imagenet(names: Sequence[str] | None, count: int) -> bool:
    """Returns whether these are ImageNet's classes in its order. Unnamed ones are taken to be."""
    if count != imagenet.CLASS_COUNT:
        return False
    if names is None or are_placeholders(names):
        return True
    known = (synonyms(f"{wnid} {name}") for wnid, name in imagenet.class_names().items())
    # Lists of simplified names are common. Another order agrees almost nowhere.
    return sum(bool(synonyms(n) & k) for n, k in zip(names, known, strict=True)) > count / 2


def display_names(names: Sequence[str] | None, count: int) -> Sequence[str]:
    if are_placeholders(names) and count == imagenet.CLASS_COUNT:
        return list(imagenet.class_names().values())
    return names or [""] * count


class ClassFinder:
    """Finds the classes that a name could mean."""

    def __init__(self, names: Sequence[str] | None, count: int) -> None:
        self.names, self.count = display_names(names, count), count
        self.spellings: dict[str, set[int]] = defaultdict(set)
        for index, name in enumerate(self.names):
            for spelling in {fold(name), *synonyms(name)} - {""}:
                self.spellings[spelling].add(index)
        for index, wnid in enumerate(imagenet.class_names() if are_imagenet(names, count) else ()):
            self.spellings[wnid].add(index)

    def named(self, name: str) -> set[int]:
        """Returns those that have this name, or have it among their names."""
        return self.spellings.get(fold(name), set())

    def resembling(self, name: str) -> set[int]:
        """Also reads `name` as a list of names, of which a WordNet id counts most."""
        parts = sorted(synonyms(name), key=lambda part: (not WNID.fullmatch(part), part))
        fits = [self.spellings[part] for part in parts if part in self.spellings]
        if self.named(name) or not fits:
            return self.named(name)
        # "cat, dog" names two classes, and so must fit both, and be refused.
        is_id = WNID.fullmatch(parts[0]) and parts[0] in self.spellings
        return fits[0] if is_id else set.intersection(*fits) or set.union(*fits)


def check_renaming(
    path: str, names: Sequence[str], own: Sequence[str] | None, count: int, is_trusted: bool = False
) -> None:
    """Refuses `names` that put a checkpoint's classes in another order. New names are fine."""
    if len(names) != count:
        raise InputError(
            f"--classes {path} lists {len(names)} classes, and the model has {count}: give each "
            "class one line, with only the header `class` or a title and that header above them"
        )
    finder = ClassFinder(own, count)
    fits = [finder.resembling(name) for name in names]
    stays = [
        index in fit or bool(synonyms(names[index]) & synonyms(finder.names[index]))
        for index, fit in enumerate(fits)
    ]
    # A list of simpler names may lend one class's name to another, and keep it for the first too.
    moved = [i for i, fit in enumerate(fits) if fit and not any(stays[j] for j in (i, *fit))]
    if len(moved) < 2 and not any(fold(names[i]) in map(fold, own or ()) for i in moved):
        return
    index, fix = moved[0], "if the file numbers the data's labels, give it as --label-names"
    doubt = f"--classes {path} has another order: it makes {names[index]!r} class {index}"
    if not are_placeholders(own):
        raise InputError(
            f"{doubt}, and the checkpoint makes it {min(fits[index])}: leave --classes out, "
            f"or {fix}"
        )
    if len(moved) > count / 2 and not is_trusted:
        raise DoubtError(
            f"{doubt}, which in ImageNet's usual order is {min(fits[index])}: give --trust-classes "
            f"if the model was trained so, or {fix}",
            trust_classes=True,
        )
