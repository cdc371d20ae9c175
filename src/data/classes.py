"""A data set's classes: how they are spelt, ordered and related."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..errors import CytolabError, some_of

FARTHEST_STEPS = 3
NO_CELL = "no cell"
"""The class of what a finder wrongly finds, and the call for a marked cell that it did not find."""
_NORMAL_WORDS = {"normal", "nilm", "negative", "benign", "healthy"}


def spelling_key(name: object) -> str:
    """ASC-US, asc_us and ASCUS are one name. CD4+ and CD4- are two, and so are 1.1 and 11."""
    text = unicodedata.normalize("NFKC", str(name)).casefold().strip().removesuffix(".")
    return re.sub(r"(?<=\D)[\s_.-]+(?=.)|(?<=.)[\s_.-]+(?=\D)", "", text)


@dataclass(frozen=True)
class Classes:
    """The classes of one model, in the order of its outputs."""

    names: list[str]
    normal: list[str]
    severity: list[float] | None = None
    distances: list[list[float]] | None = None
    """The n of a·n², for each pair."""

    @classmethod
    def of(cls, given: Classes | Mapping[str, Any] | Iterable[object]) -> Classes:
        """From a data module's classes, from those as a dict, or from bare names."""
        if isinstance(given, Mapping):
            return cls(**given)
        return given if isinstance(given, Classes) else cls([str(name) for name in given], [])

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __getitem__(self, number: int) -> str:
        return self.names[number]

    @property
    def is_normal(self) -> list[bool]:
        return [name in self.normal for name in self.names]

    @property
    def screens(self) -> bool:
        """Whether there is a normal and an abnormal side, and so a sensitivity."""
        return 0 < len(self.normal) < len(self.names)

    @property
    def probability_columns(self) -> list[str]:
        return [f"p_{name}" for name in self.names]

    def suspicion(self, probabilities: np.ndarray) -> np.ndarray:
        """The chance that each cell is abnormal; 1 for a cell that could not be scored."""
        return np.nan_to_num(probabilities[:, ~np.array(self.is_normal)].sum(axis=1), nan=1.0)

    def numbers(self, names: Iterable[str]) -> np.ndarray:
        """Each name's place among the classes, or −1."""
        return pd.Index(self.names).get_indexer(pd.Index(names))

    def with_no_cell(self, is_normal: bool = False) -> Classes:
        """It comes last, is as mild as the mildest class, and is normal if any class is."""
        if NO_CELL in self.names:
            return self
        severity = self.severity and [*self.severity, min(self.severity)]
        steps = [level - severity[-1] for level in severity[:-1]] if severity else [FARTHEST_STEPS] * len(self)
        rows = self.distances and [[*row, step] for row, step in zip(self.distances, steps, strict=True)]
        normal = [*self.normal, NO_CELL] if self.normal or is_normal else []
        return Classes([*self.names, NO_CELL], normal, severity, rows and [*rows, [*steps, 0]])

    def require_distances(self) -> list[list[float]]:
        if self.distances is None and len(self) == 2:  # one step apart, whichever is milder
            return [[0.0, 1.0], [1.0, 0.0]]
        if self.distances is None:
            raise CytolabError(
                f"this loss needs the classes' order of severity; set data.severity=[{','.join(self.names)}] "
                "with the mildest first, or use model=resnet"
            )
        return self.distances


class UnknownClasses(CytolabError):
    def __init__(self, names: list[str], known: Sequence[str]) -> None:
        self.names, self.known = names, known
        what = f"the class '{names[0]}' is not one" if len(names) == 1 else f"the classes {some_of(names, 21)} are none"
        super().__init__(
            f"{what} of {some_of(known, 21)}; name the class that is meant with 'data.merge={{{names[0]}:CLASS}}', "
            f"drop with 'data.drop=[{','.join(names)}]', or use data=folder for classes of your own"
        )

    def __reduce__(self) -> tuple[type, tuple]:
        return UnknownClasses, (self.names, self.known)


@dataclass(frozen=True)
class Vocabulary:
    """What a data config says about classes. With no `classes`, any name is taken."""

    classes: Sequence[str] | None = None
    aliases: Mapping[str, Sequence[Any]] | None = None
    severity: Sequence[Any] | Mapping[Any, float] | None = None
    lineages: Sequence[Sequence[str]] | None = None
    normal: Sequence[Any] | str | int | None = None
    merge: Mapping[Any, Any] | Sequence[Any] | None = None
    drop: Sequence[Any] | str | int | None = None
    binary: bool = False

    def translate(self, found: Iterable[str]) -> dict[str, str | None]:
        """Each name in the data to its class, or to None when it is dropped."""
        found = sorted(set(found))
        merged = {self._key(old): str(new) for old, new in dict(self.merge or {}).items()}
        known = {self._key(name): str(name) for name in self.classes or ()}
        for name in merged.values():
            known.setdefault(self._key(name), name)
        if self.classes is None:
            for name in found:
                known.setdefault(self._key(name), name)
        translation: dict[str, str | None] = {}
        for name in found:
            key = self._key(merged.get(self._key(name), name))
            # A folder may carry its rank, as in 2_LSIL.
            key = key if key in known else self._key(re.sub(r"^\d+[\s_.-]+", "", name))
            if self.drops(name):
                translation[name] = None
            elif key in known:
                translation[name] = known[key]
        if unknown := [name for name in found if name not in translation]:
            raise UnknownClasses(unknown, self.classes or ())
        if self.binary:
            normal = self.normal_among([name for name in translation.values() if name])
            if not normal and not self.normal:
                raise CytolabError("data.binary=true needs to know what is normal; set data.normal=[CLASS]")
            return {old: new and ("normal" if new in normal else "abnormal") for old, new in translation.items()}
        return translation

    def drops(self, name: str) -> bool:
        return self._key(name) in map(self._key, _as_list(self.drop))

    def describe(self, present: Iterable[str], fewest: int = 2) -> Classes:
        """The order comes from severity and the config, never from the folders."""
        names = sorted(set(present), key=lambda name: (spelling_key(name).zfill(12 * name.isdigit()), name))
        if len(names) < fewest:
            raise CytolabError(
                f"a classifier needs two classes or more, and the data has only {names}; check its labels"
            )
        if self.binary:
            return Classes(["normal", "abnormal"], ["normal"], [0, 1], [[0, 1], [1, 0]])
        listed = [self._key(name) for name in self.classes or ()]
        names.sort(key=lambda name: listed.index(self._key(name)) if self._key(name) in listed else len(listed))
        if self.normal and not self.normal_among(names) and self.classes is None:
            raise CytolabError(f"data.normal names none of the classes {some_of(names, 21)}; correct it")
        if self.severity is None:
            steps = [[self._maturation_steps(a, b) for b in names] for a in names] if self.lineages else None
            return Classes(names, self.normal_among(names), None, steps)
        ranked = self.severity.items() if isinstance(self.severity, Mapping) else _ranked(_as_list(self.severity))
        if not all(isinstance(rank, int | float) for _, rank in ranked):
            raise CytolabError("data.severity gives a class a level that is no number; write it as {Normal:0,LSIL:1}")
        level = {self._key(name): float(rank) for name, rank in ranked}
        if unranked := [name for name in names if self._key(name) not in level]:
            raise CytolabError(f"data.severity lacks {some_of(unranked)}; name every class there, the mildest first")
        names.sort(key=lambda name: level[self._key(name)])
        levels = [level[self._key(name)] for name in names]
        return Classes(names, self.normal_among(names), levels, [[abs(a - b) for b in levels] for a in levels])

    def _key(self, name: object) -> str:
        key = spelling_key(name)
        for canonical, others in (self.aliases or {}).items():
            if key in map(spelling_key, others):
                return spelling_key(canonical)
        return key

    def normal_among(self, names: Sequence[str]) -> list[str]:
        words = _NORMAL_WORDS if self.normal is None else _as_list(self.normal)
        normal = {self._key(word) for word in words}
        return [name for name in names if self._key(name) in normal]

    def _maturation_steps(self, first: str, second: str) -> float:
        steps = [
            abs(line.index(first) - line.index(second)) for line in self.lineages or () if {first, second} <= {*line}
        ]
        return 0 if first == second else min([*steps, FARTHEST_STEPS])


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else [value] if isinstance(value, str | int | float) else list(value)


def _ranked(order: list[Any]) -> list[tuple[Any, int]]:
    """An inner list shares one level."""
    return [(name, rank) for rank, level in enumerate(order) for name in _as_list(level)]
