"""The names of patients and slides: when two are the same, and how file names carry them."""

import re
import unicodedata
from decimal import Decimal

import pandas as pd

from ....errors import CytolabError, some_of
from ...samples import Samples

LEAST_GROUPS = 5
_PEOPLE = "patient|paciente|pat|pt|subject|subj|sub|donor|case|uid"
_SLIDES = "specimen|sample|slide|smear|film|wsi"
# patient07, Case No. 7, UID_H11, slideB, Patient_Smith; but not patch7 or subset1.
_NUMBERED = (
    r"(?<![a-z])(?:{})(?:[ _-]*(?:id|no|nr))?(?:(?:[ _#.-]+[a-z]{{0,3}}|(?-i:(?<=[a-z])[A-Z]{{1,3}}))?\d+"
    r"|(?:[ _-][a-z]|(?-i:(?<=[a-z])[A-Z])|(?<=patient)[ _-][a-z]+)(?![a-z]))"
)
NAMED_UNIT = re.compile(_NUMBERED.format(f"{_PEOPLE}|{_SLIDES}") + r"|^p[_-]?\d\d+", re.IGNORECASE)
_PLAIN_NAMES = (
    re.compile(_NUMBERED.format(_PEOPLE) + r"|^p[_-]?\d+(?=[_ -])|^TCGA-\w\w-\w{4}", re.IGNORECASE),
    re.compile(r"(?!sample[ _-]*\d+$)" + _NUMBERED.format(_SLIDES), re.IGNORECASE),
)
_LIKELY_NAMES = (
    re.compile(r"^[A-Z]{1,4}-?\d{2,4}-\d{3,}(?=[_ .-].*\d)"),  # an accession number: C21-04417_3
    re.compile(r"^(?!IMG|DSC)[A-Z]{0,3}(?:(?<=[A-Z])\d\d|\d{3})\d*(?=[_ -].*\d)"),  # AB12_3, 001_01
    re.compile(r"^.*?\d.*?(?=[_ -](?:cell|crop|tile|patch|nucleus|roi)[_ -]?\d)", re.IGNORECASE),
    re.compile(r"^.*\d(?=_? \(\d+\)$)"),  # HSIL_1 (10), as Windows renames a slide's pictures
)
_SUFFIX = re.compile(r"(_[a-z]+\.rf\.\w+)?\.\w+$")  # with Roboflow's addition


def identity(name: str) -> str:
    """`007` is `7` and `7.0`, as spreadsheets change them, and `P-01` is `p1`."""
    text = unicodedata.normalize("NFKC", name).casefold()
    if re.fullmatch(r"\d+[.,]0+|\d([.,]\d+)?e\+\d\d", text):
        text = f"{Decimal(text.replace(',', '.')):.0f}"
    words = re.findall(r"\d+|[^\W\d_]+", text)
    return "-".join(word.lstrip("0") or "0" for word in words) or name


def bare_identity(name: str) -> str:
    """`Patient_07` is also `7`."""
    return re.sub(rf"^(?:{_PEOPLE}|{_SLIDES}|p)-(?:(?:id|no|nr)-)?", "", identity(name))


def one_spelling(groups: pd.Series) -> pd.Series:
    first: dict[str, str] = {}
    return groups.map({name: first.setdefault(identity(name), name) for name in groups.unique()})


def stems(samples: Samples) -> pd.Series:
    names = samples.table["image"]
    return pd.Series([_SUFFIX.sub("", name.rpartition("/")[2]) for name in names.tolist()], names.index, object)


def groups_by_pattern(samples: Samples, pattern: str) -> pd.Series:
    """What the pattern's brackets, or else all of it, find in the file's name or, failing that, in its path."""
    try:
        wanted = re.compile(pattern)
    except re.error as error:
        raise CytolabError(f"data.group_pattern is no regular expression ({error}); correct it") from None

    def group(name: str) -> str:
        found = ("/" not in pattern and wanted.search(name.rpartition("/")[2])) or wanted.search(name)
        return "_".join(filter(None, found.groups() or [found[0]])) if found else ""

    groups = samples.table["image"].map(group)
    if len(missed := samples.table["image"][groups == ""]):
        raise CytolabError(f"data.group_pattern={pattern} finds nothing in {some_of(missed, 3)}; correct it")
    return groups


def plain_groups(names: pd.Series) -> pd.Series | None:
    """Where most names say so in words: `patient07_cell3`."""
    return next((groups for pattern in _PLAIN_NAMES if (groups := _found(names, pattern, 0.5)) is not None), None)


def likely_groups(names: pd.Series, labels: pd.Series | None) -> pd.Series | None:
    """Where nearly all names start with a code that could be neither a class nor a running number."""
    for pattern in _LIKELY_NAMES:
        groups = _found(names, pattern, 0.9)
        if groups is None or groups.nunique() < LEAST_GROUPS or groups.value_counts().iloc[0] > len(names) / 3:
            continue
        if labels is None or groups.groupby(labels).nunique().min() > 2:
            return groups
    return None


def _found(names: pd.Series, pattern: re.Pattern[str], share: float) -> pd.Series | None:
    if not any(map(pattern.search, names.iloc[:: len(names) // 100 + 1])):
        return None
    groups = pd.Series([found[0] if (found := pattern.search(name)) else None for name in names], names.index, object)
    return groups if groups.notna().mean() >= share and 1 < groups.nunique() < groups.count() else None
