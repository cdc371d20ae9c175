"""The one table reader, and the one writer."""

import csv
import re
import shutil
import unicodedata
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import pandas as pd

from ...errors import CytolabError, some_of
from ...storage import atomic

MAX_TABLE_BYTES = 2 * 2**30
EXCEL_SUFFIXES = {".xls", ".xlsx", ".xlsm", ".xlsb", ".ods"}
TABLE_SUFFIXES = EXCEL_SUFFIXES | {".csv", ".tsv", ".txt"}
_FORMULA_START = r"[=+\-@\t\r]"
_HEAD_ROWS = 200
_SUMMARY = r"(?i)((grand )?totals?|sum|mean|average|median|sd|stdev):?"
_EITHER_WAY = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
# Numbers as they are written with each decimal mark. Thousands may also be grouped as in India.
_WITH_POINT = r"[-+]?(?:\d*|[1-9]\d{0,2}(?:(?:,\d{3})+|(?:,\d\d)+,\d{3}))(?:\.\d*)?(?:[eE][-+]?\d+)?"
_WITH_COMMA = r"[-+]?(?:\d*|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d*)?(?:[eE][-+]?\d+)?"


def column_key(name: object) -> str:
    """Columns match whatever their letter case and spacing."""
    return " ".join(unicodedata.normalize("NFC", str(name)).split()).casefold()


def read_table(path: Path | str, text: Collection[str] = (), expected: Collection[str] = ()) -> pd.DataFrame:
    """A CSV, TSV or Excel file, indexed by the row numbers that a spreadsheet shows.

    Columns in `text` stay text, stripped, with "" where empty; pass the others to `numbers`. Columns in `text` or
    `expected` take the spelling given there, and the first row that names one of them is the header.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise CytolabError(f"{path} is not a file; give the path of a CSV, TSV or Excel table")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise CytolabError(f"{path} is over {MAX_TABLE_BYTES // 2**30} GiB, the limit for a table; split it")
    spelling = {column_key(name): name for name in (*expected, *text)}
    read = _read_excel if path.suffix.lower() in EXCEL_SUFFIXES else _read_delimited
    table = read(path, spelling, text)
    for name in table:
        if name in text or not pd.api.types.is_numeric_dtype(table[name]):
            cells = table[name].fillna("").astype(str).str.strip()
            if not cells.str.isascii().all():  # a Mac and Windows encode é differently, and it is one patient
                cells = cells.groupby(cells.str.normalize("NFC")).transform("max")
            table[name] = cells.mask(cells.str.match("'" + _FORMULA_START), cells.str[1:])
    filled = table.notna() & (table != "")
    unnamed = [name for name in table if isinstance(name, int)]
    table = table.loc[filled.any(axis=1)].drop(columns=unnamed)
    while len(table) and _ends_in_summary(table.filter(text)):
        table = table.iloc[:-1]
    if table.empty:
        raise CytolabError(f"{path} has no rows under its header; add some")
    table.attrs["path"], table.attrs["text"] = str(path), list(text)
    return table


def require_columns(table: pd.DataFrame, names: Sequence[str], remedy: str = "add or rename them") -> None:
    if missing := [name for name in names if name not in table]:
        raise CytolabError(
            f"{table.attrs['path']} lacks the columns {some_of(missing)} (it has {some_of(table.columns, 8)}); {remedy}"
        )


def numbers(table: pd.DataFrame, columns: Sequence[str], remedy: str = "correct it or remove the row") -> np.ndarray:
    """The columns as float32, or an error that names the first cell that is not a number."""
    require_columns(table, columns)
    values = np.empty((len(table), len(columns)), np.float32)
    for place, name in enumerate(columns):
        cells = table[name]
        if not pd.api.types.is_numeric_dtype(cells):
            cells = pd.to_numeric(_with_decimal_points(table, name), errors="coerce")
        with np.errstate(over="ignore"):
            values[:, place] = cells
        if (bad := ~np.isfinite(values[:, place])).any():
            cell = table[name].iloc[bad.argmax()]
            found = "is empty" if pd.isna(cell) or cell == "" else f"holds '{cell}', which is not a usable number"
            raise CytolabError(
                f"{table.attrs['path']}, row {table.index[bad.argmax()]}, column {name} {found}; {remedy}"
            )
    return values


def write_table(table: pd.DataFrame, path: Path) -> None:
    with table_writer(path) as write:
        write(table)


@contextmanager
def table_writer(path: Path) -> Iterator[Callable[[pd.DataFrame], None]]:
    """Yields a function that adds rows. The file appears when it is whole.

    Excel takes a CSV for UTF-8 only after a byte-order mark. ASCII needs none, and so suits every other program too.
    """
    with atomic(path) as draft, TemporaryFile(dir=draft.parent) as body:
        is_ascii = True

        def write(table: pd.DataFrame) -> None:
            nonlocal is_ascii
            text = table_text(table, header=not body.tell())
            is_ascii &= text.isascii()
            body.write(text.encode())

        yield write
        body.seek(0)
        with draft.open("wb") as stream:
            stream.write(b"" if is_ascii else BOM_UTF8)
            shutil.copyfileobj(body, stream)


def table_begins(path: Path, start: bytes) -> bool:
    with path.open("rb") as stream:
        return stream.read(len(BOM_UTF8 + start)).removeprefix(BOM_UTF8).startswith(start)


def table_text(table: pd.DataFrame, header: bool = True) -> str:
    """CSV in which text that a spreadsheet would run as a formula has an apostrophe; `read_table` takes it off."""

    def defused(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and re.match(_FORMULA_START, cell) else cell

    safe = table.copy()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        safe[name] = table[name].map(defused)
    return safe.rename(columns=defused).to_csv(index=False, header=header, lineterminator="\n")


def _ends_in_summary(words: pd.DataFrame) -> bool:
    """A spreadsheet's row of totals has one word, which is no class of the rows above."""
    last = [(name, cell) for name, cell in words.iloc[-1].items() if cell]
    return len(last) == 1 and bool(re.fullmatch(_SUMMARY, last[0][1])) and (words[last[0][0]] == last[0][1]).sum() == 1


def _with_decimal_points(table: pd.DataFrame, name: str) -> pd.Series:
    """A number such as 1.500 is read as the rest of its column shows, or else as the rest of the table does."""
    cells = _plain(table[name])
    fits = _fitting_marks(cells)
    with_comma, unclear = fits[","] & ~fits["."], cells.str.fullmatch(_EITHER_WAY)
    if unclear.any():
        marks = _marks_shown(fits) or _marks_of_table(table)
        usual = "," if table.attrs.get("separator") == ";" else "."  # as the regions of each separator write
        if not marks and cells[unclear].str.contains(usual, regex=False).all():
            marks = {usual}
        if len(marks) != 1:
            raise CytolabError(
                f"{table.attrs['path']}, row {unclear.idxmax()}, column {name}: '{cells[unclear].iloc[0]}' may have "
                "a mark of decimals or thousands; save the table with decimal points and no thousands separator"
            )
        with_comma |= unclear & (marks == {","})
    if (with_point := fits["."] & ~with_comma).any():
        cells[with_point] = cells[with_point].str.replace(",", "")
    return cells.mask(with_comma, cells.str.replace(".", "").str.replace(",", "."))


def _plain(cells: pd.Series) -> pd.Series:
    """Without the marks of thousands that cannot be mistaken."""
    cells = cells.astype(str).fillna("").str.strip()
    return cells.str.replace("\u2212", "-").str.replace(r"(?<=\d)[\s'’](?=\d{3})", "", regex=True)


def _fitting_marks(cells: pd.Series) -> pd.DataFrame:
    """For each decimal mark, whether each cell is a number with it."""
    return pd.DataFrame({".": cells.str.fullmatch(_WITH_POINT), ",": cells.str.fullmatch(_WITH_COMMA)})


def _marks_shown(fits: pd.DataFrame) -> set[str]:
    return set(fits.columns[fits[fits["."] != fits[","]].any()])


def _marks_of_table(table: pd.DataFrame) -> set[str]:
    """The decimal marks that its columns of numbers show."""
    marks, delimited = set(), "separator" in table.attrs
    for name in table.columns.difference(table.attrs.get("text", ()), sort=False):
        if not pd.api.types.is_numeric_dtype(column := table[name]):
            if _fitting_marks(_plain(column.head(_HEAD_ROWS))).any(axis=1).mean() > 0.9:
                cells = _plain(column)  # a workbook's true numbers have a point in every region
                marks |= _marks_shown(_fitting_marks(cells if delimited else cells[cells.str.contains(r",|\..*\.")]))
        elif delimited and column.dtype.kind == "f" and (column % 1 > 0).any():
            marks.add(".")
    return marks


def _find_header(rows: list[list[str]], spelling: dict[str, str]) -> tuple[int, tuple[int, int, int]]:
    """The header's place, and how sure it is: how many wanted names, then words, then filled cells, it has."""
    widths = [sum(bool(cell.strip()) for cell in row) for row in rows]
    named = [len({column_key(cell.lstrip("'")) for cell in row} & spelling.keys()) for row in rows]
    if any(named):
        place = named.index(max(named))
    else:
        usual = Counter(width for width in widths if width).most_common(1)
        place = next((at for at, width in enumerate(widths) if usual and width >= usual[0][0]), 0)
    words = sum(cell.strip()[:1].isalpha() for cell in rows[place])
    return place, (named[place], max(words, 1), widths[place])


def _column_names(path: Path, header: list[str], spelling: dict[str, str]) -> list[str | int]:
    """A column with no name, such as a saved index, is known by its place."""
    cells = [re.sub(f"^'(?={_FORMULA_START})", "", cell.strip()) for cell in header]
    if twice := [key for key, count in Counter(map(column_key, cells)).items() if key and count > 1]:
        raise CytolabError(f"{path} has two columns called {twice[0]}; rename one")
    return [spelling.get(column_key(cell), cell) or place for place, cell in enumerate(cells)]


def _read_excel(path: Path, spelling: dict[str, str], text: Collection[str]) -> pd.DataFrame:
    try:
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="calamine")
    except Exception as error:  # calamine has an error of its own for each format
        raise CytolabError(f"{path} cannot be read as a workbook ({error}); save it again, or as CSV") from None
    found = {
        name: _find_header(sheet.head(_HEAD_ROWS).map(str).to_numpy().tolist(), spelling)
        for name, sheet in sheets.items()
        if not sheet.empty
    }
    if not found:
        raise CytolabError(f"{path} is empty; add a header and rows")
    most = max(sure[0] for _, sure in found.values())
    names = [name for name, (_, sure) in found.items() if sure[0] == most]
    if len(names) > 1 and most:
        raise CytolabError(f"{path} has several sheets that could be meant ({some_of(names)}); save one on its own")
    sheet, place = sheets[names[0]], found[names[0]][0]
    table = sheet.iloc[place + 1 :].set_axis(_column_names(path, [*map(str, sheet.iloc[place])], spelling), axis=1)
    for name, cells in table.items():
        table[name] = cells.map(str if name in text else _cell_as_text)
    return table.set_axis(table.index + 1)


def _cell_as_text(cell: object) -> str:
    """A workbook's true number 1.125 gets a further digit, so that it is never taken for thousands."""
    return f"{cell}0" if isinstance(cell, float) and re.fullmatch(_EITHER_WAY, str(cell)) else str(cell)


def _read_delimited(path: Path, spelling: dict[str, str], text: Collection[str]) -> pd.DataFrame:
    try:
        with path.open(encoding="utf-8-sig", newline="") as stream:
            lines = list(islice(stream, _HEAD_ROWS))
        if not "".join(lines).strip():
            raise CytolabError(f"{path} is empty; add a header and rows")
        heads = {mark: list(csv.reader(lines, delimiter=mark, skipinitialspace=True)) for mark in ";\t,|"}
        separator = max(heads, key=lambda mark: _find_header(heads[mark], spelling)[1])
        place = _find_header(heads[separator], spelling)[0]
        header = heads[separator][place]
        # Room for cells beyond the header, which pandas would drop or take for an index.
        spare = list(range(len(header), max(len(header) + 1, *map(len, heads[separator][place:]))))
        read = partial(
            pd.read_csv,
            path,
            sep=separator,
            encoding="utf-8-sig",
            skiprows=place + 1,
            names=[*_column_names(path, header, spelling), *spare],
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,  # or the first part of a long column may be parsed as numbers, and the rest as text
        )
        table = read(dtype=dict.fromkeys(text, str))
    except UnicodeDecodeError:
        raise CytolabError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8' or as an Excel workbook") from None
    except (csv.Error, pd.errors.ParserError) as error:
        raise CytolabError(f"{path} is not a regular table ({str(error).strip()}); correct that row") from None
    table.index += place + 2
    if (overlong := table[spare].notna().any(axis=1)).any():
        raise CytolabError(
            f"{path}, row {overlong.idxmax()} has more cells than the header; quote any text that holds {separator!r}"
        )
    table.attrs |= {"separator": separator, "text": list(text)}
    # pandas has taken every point for a decimal one. Where there is cause to doubt that, `numbers` is to decide.
    if separator == ";" or "," in _marks_of_table(table):
        doubted = [name for name, column in table.select_dtypes("float").items() if column.notna().any()]
        for rows in (_HEAD_ROWS, None):  # the first rows clear most columns
            if doubted:
                cells = read(dtype=str, nrows=rows)
                doubted = [name for name in doubted if _plain(cells[name]).str.fullmatch(_WITH_COMMA).all()]
        for name in doubted:
            table[name] = cells[name].set_axis(table.index)
    return table
