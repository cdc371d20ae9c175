"""Splits that cannot leak: stratified, whole by group, and with the copies of an image on one side."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..defaults import defaults
from ..errors import CytolabError, some_of
from .copies.search import with_copies
from .samples import Samples

_TRAIN = defaults("train")
_SPLIT = _TRAIN["split"]
FOLDS = 5
NEVER_TESTED = -1
_SHARE_STEPS = 20
NO_GROUPS = (
    "The data has no groups, so cells of one patient or slide may lie in both training and test, and the score may be "
    "too high. Add a group column to a labels file, or set data.group_pattern, to prevent that."
)


def assign_folds(samples: Samples, seed: int, join_copies: bool = _TRAIN["join_copies"]) -> Samples:
    """Adds `fold`, and `unit`: the cells that must stay together, being of one group or copies of one image."""
    if "group" not in samples.table:
        samples = samples.noting(NO_GROUPS)
    samples = with_copies(samples) if join_copies else samples.having(copy_of=samples.table["digest"])
    table = samples.table
    samples = samples.having(unit=_units(table))
    if len(disputed := table[table.groupby("digest")["label"].transform("nunique") > 1]):
        samples = samples.noting(f"Identical images have different labels: {some_of(disputed['image'], 6)}.")
    if "fold" in table:
        company = samples.table.groupby(["unit", "fold"])["fold"].transform("size")
        samples = _keep_units_whole(samples, "fold", -company)
    elif "part" in table:
        if "test" not in set(table["part"]):
            samples = samples.having(part=table["part"].replace("validation", "test"))
            samples = samples.noting("There is no test part, so val is the test set; validation is cut from train.")
        precedence = samples.table["part"].map({"test": 0, "validation": 1, "train": 2})
        samples = _keep_units_whole(samples, "part", precedence)
        samples = samples.having(fold=np.where(samples.table["part"] == "test", 0, NEVER_TESTED))
    else:
        if (units := samples.table["unit"].nunique()) < FOLDS:
            joined = units < table.get("group", table["digest"]).nunique()
            cause = " once copies and overlapping images are joined (join_copies=true)" * joined
            raise CytolabError(
                f"{FOLDS} folds need {FOLDS} groups or more, and the data has {units}{cause}; add more, "
                "or set data.use_groups=false to split by cell, which flatters the score"
            )
        samples = samples.having(fold=_deal(samples.table, FOLDS, seed))
    groups = table.get("group", table["digest"])  # a cell with no group has its digest for one
    return samples.having(group=groups.mask(groups == table["digest"], table["copy_of"]))


def chosen_folds(samples: Samples, fold: int | str) -> list[int]:
    """The folds that the setting `fold` asks to test."""
    if "part" in samples.table and fold != 0:
        raise CytolabError(
            f"fold={fold} cannot be: the data has its own test part; set data.use_folds=false to split anew"
        )
    folds = sorted(set(samples.table["fold"].tolist()) - {NEVER_TESTED})
    if fold != "all" and fold not in folds:
        raise CytolabError(f"there is no fold {fold}; set fold to one of {some_of(folds, 20)} or to all")
    return folds if fold == "all" else [int(fold)]


def split(
    samples: Samples,
    fold: int,
    validation: float = _SPLIT["validation"],
    seed: int = _SPLIT["seed"],
    train_share: float = _SPLIT["train_share"],
) -> Samples:
    """Adds `part`: test, validation (cut from the rest), train and, where `train_share` is below 1, unused."""
    if not (0 < validation <= 0.5 and 0 < train_share <= 1):
        raise CytolabError("set split.validation above 0 and at most 0.5, and split.train_share above 0 and at most 1")
    table = samples.table
    parts = table["part"].to_numpy(object, copy=True) if "part" in table else np.full(len(table), "train", object)
    parts[table["fold"] == fold] = "test"
    rest = table[parts != "test"]
    if untrained := sorted(set(table["label"]) - set(table["label"][parts == "train"])):
        raise CytolabError(
            f"with fold {fold} as the test set, no cell of {some_of(untrained)} is left to train on; "
            f"add cells from more groups, or set 'data.drop=[{untrained[0]}]'"
        )
    if "validation" not in parts:
        piles = _deal(rest, round(1 / validation), seed + fold)
        # The first pile may hold nothing but a rare class's only group, which training needs.
        held = next((rows for pile in np.unique(piles) if len(rows := _spared(rest, piles == pile))), None)
        if held is None:
            raise CytolabError("there are too few groups to set some aside for validation; add cells from more groups")
        parts[held] = "validation"
    if train_share < 1:
        train = table[parts == "train"]
        parts[_spared(train, _deal(train, _SHARE_STEPS, seed) >= train_share * _SHARE_STEPS)] = "unused"
    return samples.having(part=parts)


def _spared(table: pd.DataFrame, wanted: np.ndarray) -> pd.Index:
    """The wanted rows, less the units that a class cannot do without."""
    starved = ~table["label"].isin(table["label"][~wanted])
    return table.index[wanted & ~table["unit"].isin(table["unit"][starved])]


def _units(table: pd.DataFrame) -> np.ndarray:
    """Numbered in the order of group names, so that images and their measurements get the same folds."""
    pictures = pd.factorize(table["copy_of"], sort=True)[0]
    if "group" not in table:
        return pictures
    groups = pd.factorize(table["group"], sort=True)[0]
    links = coo_array((np.ones(len(table), bool), (groups, pictures + len(table))), shape=(2 * len(table),) * 2)
    return connected_components(links, directed=False)[1][groups]


def _keep_units_whole(samples: Samples, column: str, precedence: pd.Series) -> Samples:
    """A given split that cuts a group contradicts itself; copies of an image are an accident that can be mended."""
    table = samples.table
    if "group" in table and len(cut := table["group"][table.groupby("group")[column].transform("nunique") > 1]):
        raise CytolabError(
            f"the given split puts the groups {some_of(cut.unique())} on more than one side, which leaks; "
            f"give each group one {column}, or set data.use_folds=false to split anew"
        )
    whole = table[column].to_numpy()[precedence.groupby(table["unit"]).transform("idxmin")]
    if len(moved := table["image"][whole != table[column]]):
        leaked = table.groupby("copy_of")[column].transform("nunique") > 1
        tested = leaked[table["part"] == "test"] if column == "part" else leaked
        samples = samples.noting(
            f"The given split leaked: {tested.sum():,} of {len(tested):,} {'test ' * (column == 'part')}images had a "
            f"copy in another {column}. Moved {len(moved):,} images to the {column} of their copies: {some_of(moved)}."
        )
    return samples.having(**{column: whole})


def _deal(table: pd.DataFrame, piles: int, seed: int) -> np.ndarray:
    """Each row's pile. Units go, largest first, to the pile that is shortest of their classes.

    scikit-learn's StratifiedGroupKFold has the same aim, but depends on names and is too slow for 170,000 units.
    """
    units, labels = pd.factorize(table["unit"], sort=True)[0], pd.factorize(table["label"])[0]
    counts = np.zeros((units.max() + 1, labels.max() + 1))
    np.add.at(counts, (units, labels), 1)
    sizes, shares = counts.sum(axis=1), counts / counts.sum(axis=0)
    shuffled = np.random.default_rng(seed).permutation(len(counts))
    dealt = np.empty(len(counts), int)
    held = np.zeros((piles, counts.shape[1]))
    crowding = np.zeros(piles)
    for unit in shuffled[np.argsort(-sizes[shuffled], kind="stable")]:
        pile = dealt[unit] = (held @ shares[unit] + crowding).argmin()
        held[pile] += shares[unit]
        crowding[pile] += 1e-6 * sizes[unit] / len(units) ** 2  # settles ties only
    return dealt[units]
