"""What each level of folders means: classes, patients, parts of a split, or nothing."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from ....errors import CytolabError, some_of
from ...classes import Vocabulary
from ...samples import Samples
from ..sources import clean_name, is_passed_over
from .columns import PARTS
from .names import LEAST_GROUPS, NAMED_UNIT

_PART = re.compile(rf"(?<![a-z])({'|'.join(PARTS)})(?:set|data|[ab])?(?![a-z])")
_FOLD = re.compile(r"(?:fold|cv|split)[ _-]*(\d{1,3})")
_STORAGE = re.compile(
    r"(.*[ _-])?(part|batch|chunk|shard|download|archive|folder|vol|volume|dis[ck]|zip|set|subset|dataset|data|version"
    r"|images?|imgs?|lab|site|cent(er|re)|hospital|scanner)([ _-]*\(?\d+\)?|[ _-]+([a-z]|one|two|three))"
    r"|images?|imgs?|pictures|photos|data|dataset|cells|crops|cropped|patches|tiles|jpe?g|png|tiff?|bmp"
    r"|raw|originals?|augmented|segmented|resized|processed|annotations?|labels|metadata|docs|masks?|\d+x|x\d+"
    r"|\d*[05][01]-\d{3,}"  # 0001-1000
)
_RANKED_CLASS = re.compile(r"(class|grade|type|stage|category|label|level|score|cluster|cd)[ _-]*\d+|\d\d?[ _.-]+\D+")
_MANY_FOLDERS = 10

type Level = dict[str, tuple[int, str]]
"""For each folder that holds images: the depth and the name of the folder above or at it that is on this level."""


class Folders:
    def __init__(self, samples: Samples, class_level: int | None = None) -> None:
        self.class_level = class_level
        paths = {
            folder: list(enumerate(folder.split("/"), 1)) if folder else [] for folder in _folders(samples).unique()
        }
        if class_level is not None:
            if not isinstance(class_level, int) or not class_level:
                raise CytolabError(f"data.class_level is {class_level}; count folders from 1, or back from -1")
            place = class_level - (class_level > 0)
            self.chosen = {folder: path.pop(place) for folder, path in paths.items() if abs(class_level) <= len(path)}
        shared = set.intersection(*map(set, paths.values()))
        parts = {step: part for path in paths.values() for step in path if step not in shared and (part := _part(step))}
        if "train" not in parts.values() or len(set(parts.values())) < 2:  # "test_positive" may be a class
            parts = {step: part for path in paths.values() for step in path if (part := PARTS.get(step[1].casefold()))}
        folds = {step: int(n[1]) for path in paths.values() for step in path if (n := _FOLD.fullmatch(step[1].lower()))}
        self.parts = {folder: next((parts[s] for s in path if s in parts), None) for folder, path in paths.items()}
        self.folds = {folder: next((folds[s] for s in path if s in folds), None) for folder, path in paths.items()}
        paths = _unwrapped({at: [s for s in path if s not in parts and s not in folds] for at, path in paths.items()})
        self.levels: list[Level] = [
            {folder: path[place] for folder, path in paths.items() if place < len(path)}
            for place in range(max(map(len, paths.values())))
        ]

    def readings(self) -> list[Level]:
        """The first level that could be the classes, and each deeper one whose names recur as classes would."""
        if self.class_level is not None:
            return [self.chosen]
        found: list[Level] = []
        for place, level in enumerate(self.levels):
            names = _names(level)
            could_be = len(names) > 1 and not _are_storage(names) and not _are_identifiers(names)
            if could_be and (not found or any(_recurs(level, upper) for upper in self.levels[:place])):
                found.append(level)
        return found

    def with_labels(self, samples: Samples, root: Path, vocabulary: Vocabulary, other_remedy: str) -> Samples:
        """`other_remedy` says how a table could give the classes."""
        level, folders = self._classes(root, vocabulary, other_remedy), _folders(samples)
        if (loose := ~folders.isin(level)).any():
            raise CytolabError(
                f"{root} has images outside any class folder ({some_of(samples.table['image'][loose], 3)}); move them "
                f"into one folder for each class, set data.root to the folder that holds those, or {other_remedy}"
            )
        samples = samples.having(label=folders.map({folder: name for folder, (_, name) in level.items()}))
        if sum(len(_names(other)) > 1 and not _are_storage(_names(other)) for other in self.levels) > 1:
            names = some_of(sorted(_names(level)))
            samples = samples.noting(f"The classes are the folders {names}; data.class_level chooses other folders.")
        self.classes = level
        return samples

    def empty_classes(self, samples: Samples, files: Collection[str]) -> list[Path]:
        """Folders beside the class folders that hold none of the image `files`."""
        first = samples.table["path"].groupby(_folders(samples)).first()
        homes = {path.parents[str(at).count("/") + 2 - self.classes[str(at)][0]] for at, path in first.items()}
        filled = {name for folder in {file.rpartition("/")[0] for file in files} for name in folder.split("/")}
        return [
            folder
            for home in sorted(homes)
            for folder in sorted(home.iterdir())
            if folder.is_dir() and clean_name(folder.name) not in filled and not is_passed_over(folder)
            if not _are_storage([folder.name]) and folder.name.casefold() not in PARTS
        ]

    def groups(self, samples: Samples) -> pd.Series | None:
        """The widest folders that are patients or slides; NaN for images outside them."""
        folders, labels = _folders(samples), samples.table.get("label")
        for level in self.levels:
            names = _names(level)
            if len(names) < 2 or _are_storage(names):
                continue
            groups = folders.map({folder: name for folder, (_, name) in level.items()})
            if _are_named_units(names):
                return groups
            if labels is None or len(names) <= labels.nunique():
                if labels is None and _are_identifiers(names):
                    return groups
                continue
            # Within the classes, codes and people's names are patients. A few words are subtypes.
            nested = (labels.groupby(groups).nunique() == 1).all()
            many = len(names) >= max(_MANY_FOLDERS, 3 * labels.nunique())
            numbered = len(names) >= LEAST_GROUPS and all(re.search(r"\d", name) for name in names)
            if _are_identifiers(names) or (nested and many) or (numbered and not _are_ranked(names)):
                return groups
        return None

    def with_split(self, samples: Samples) -> Samples:
        """Takes train, val and test folders, or else fold folders, for the split that they are."""
        folders = _folders(samples)
        parts, folds = folders.map(self.parts), folders.map(self.folds)
        if parts.nunique() > 1 and folds.nunique() > 1 and folds.notna().all():
            raise CytolabError(
                f"{samples.table['path'].iloc[0]} lies in a fold folder and in a train, val or test folder; "
                "set data.root to one fold, or data.use_folds=false to split anew"
            )
        for found, what in ((parts, "train, val and test"), (folds, "fold")):
            if found.nunique() > 1:
                if found.isna().any():
                    outside = samples.table["path"][found.isna().idxmax()]
                    raise CytolabError(f"{outside} lies outside the {what} folders; move it in")
                if found is parts:
                    return samples.having(part=parts)
                note = f"The {folds.nunique()} fold folders are the folds, numbered from 0."
                return samples.having(fold=pd.factorize(folds, sort=True)[0]).noting(note)
        return samples

    def _classes(self, root: Path, vocabulary: Vocabulary, other_remedy: str) -> Level:
        found = self.readings()
        telling = [level for level in self.levels if len(_names(level)) > 1]
        if len(found) != 1 and len(known := [at for at in found or telling if _are_known(_names(at), vocabulary)]) == 1:
            return known[0]
        if len(found) > 1:
            readings = (f"{some_of(sorted(_names(at)), 4)} (data.class_level={_depth(at)})" for at in found)
            raise CytolabError(f"the classes of {root} could be {' or '.join(readings)}; add the setting that is meant")
        if found:
            return found[0]
        alone = [at for at in self.levels if len(_names(at)) == 1 and not _are_storage(_names(at))]
        if not telling or (alone and _are_known(_names(alone[-1]), vocabulary)):
            return (alone or self.levels or [{}])[-1]
        names = _names(telling[0])
        if len(telling) == 1 and all(re.fullmatch(r"\d\d?", name) for name in names):
            return telling[0]
        raise CytolabError(
            f"the folders of {root} ({some_of(sorted(names), 3)}) look like "
            f"{'parts of a download' if _are_storage(names) else 'patients or slides'}, not classes; {other_remedy}, "
            f"or set data.class_level={_depth(telling[0])} if they are the classes"
        )


def _folders(samples: Samples) -> pd.Series:
    return pd.Series([name.rpartition("/")[0] for name in samples.table["image"].tolist()], samples.table.index, object)


def _part(step: tuple[int, str]) -> str | None:
    found = _PART.search(step[1].casefold())
    return PARTS[found[1]] if found else None


def _unwrapped(paths: dict[str, list[tuple[int, str]]]) -> dict[str, list[tuple[int, str]]]:
    """Takes out the folders that wrap a second copy, or a further part, of the same tree."""
    names = {folder: tuple(name for _, name in path) for folder, path in paths.items()}
    whole = set(names.values())
    top = next((at for at, step in enumerate(zip(*whole, strict=False)) if len(set(step)) > 1), 0)
    cuts = {
        folder: next((at for at in range(top + 1, len(own)) if own[:top] + own[at:] in whole), top)
        for folder, own in names.items()
    }
    wrapped = Counter(names[folder][:at] for folder, at in cuts.items())
    return {
        folder: path[:top] + path[cuts[folder] :] if wrapped[names[folder][: cuts[folder]]] > 1 else path
        for folder, path in paths.items()
    }


def _names(level: Level) -> set[str]:
    return {name for _, name in level.values()}


def _depth(level: Level) -> int:
    return min(depth for depth, _ in level.values())


def _recurs(level: Level, upper: Level) -> bool:
    parents = defaultdict(set)
    for folder, (_, name) in level.items():
        parents[name].add(upper[folder][1])
    return sum(len(above) > 1 for above in parents.values()) >= max(2, len(parents) / 4)


def _are_storage(names: Collection[str]) -> bool:
    return all(_STORAGE.fullmatch(name.casefold()) for name in names)


def _are_ranked(names: Collection[str]) -> bool:
    return all(_RANKED_CLASS.fullmatch(name.casefold()) for name in names)


def _are_named_units(names: Collection[str]) -> bool:
    return 3 * sum(bool(NAMED_UNIT.search(name)) for name in names) > len(names)


def _are_identifiers(names: Collection[str]) -> bool:
    """Patient_07, or many such as 8863 and P01; not M0 to M7, or 01_Normal."""
    coded = all(re.search(r"\d", name) for name in names) and any(re.search(r"\d\d", name) for name in names)
    return _are_named_units(names) or (coded and len(names) >= LEAST_GROUPS and not _are_ranked(names))


def _are_known(names: Collection[str], vocabulary: Vocabulary) -> bool:
    """Whether the settings speak of these classes."""
    try:
        classes = [name for name in vocabulary.translate(names).values() if name]
        return bool(vocabulary.classes or ((vocabulary.severity or vocabulary.normal) and vocabulary.describe(classes)))
    except CytolabError:
        return False
