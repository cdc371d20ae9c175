"""The one table reader, and the one writer."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from ...errors import CytolabError, some_of
from ...storage import atomic

MAX_TABLE_BYTES = 2 * 2**30
EXCEL_SUFFIXES = {".xls", ".xlsx", ".xlsm", ".xlsb", ".ods"}
TABLE_SUFFIXES = EXCEL_SUFFIXES | {".csv", ".tsv", ".txt"}
_FORMULA_START = r"[=+\-@\t\r]"
_HEAD_ROWS = 200


def column_key(name: object) -> str:
    """Columns match whatever their letter case and spacing."""
    return " ".join(str(name).split()).casefold()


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
            table[name] = cells.mask(cells.str.match("'" + _FORMULA_START), cells.str[1:])
    filled = table.notna() & (table != "")
    unnamed = [name for name in table if isinstance(name, int)]
    table = table.loc[filled.any(axis=1)].drop(columns=unnamed)
    if table.empty:
        raise CytolabError(f"{path} has no rows under its header; add some")
    table.attrs["path"] = str(path)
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
    with atomic(path) as draft:
        draft.write_text(table_text(table), encoding="utf-8")


def table_text(table: pd.DataFrame, header: bool = True) -> str:
    """CSV in which text that a spreadsheet would run as a formula has an apostrophe; `read_table` takes it off."""

    def defused(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and re.match(_FORMULA_START, cell) else cell

    safe = table.copy()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        safe[name] = table[name].map(defused)
    return safe.rename(columns=defused).to_csv(index=False, header=header, lineterminator="\n")


def _with_decimal_points(table: pd.DataFrame, name: str) -> pd.Series:
    cells = table[name].str.replace("\u2212", "-").str.replace(r"(?<=\d)\s(?=\d{3})", "", regex=True)
    commas = cells[cells.str.contains(",")]
    thousands = commas.str.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
    if commas.empty or not thousands.all():
        if len(commas) and (grouped := cells.str.fullmatch(r"[-+]?[1-9]\d{0,2}(\.\d{3})+,\d+")).any():
            cells = cells.mask(
                grouped | cells.str.fullmatch(r"[-+]?[1-9]\d{0,2}(\.\d{3})+"), cells.str.replace(".", "")
            )
        return cells.str.replace(",", ".")
    if cells.str.contains(r"\.|,.*,").any():
        return cells.str.replace(",", "")
    if table.attrs.get("separator") == ";":  # the separator of the regions that write decimal commas
        return cells.str.replace(",", ".")
    raise CytolabError(
        f"{table.attrs['path']}, row {commas.index[0]}, column {name}: the comma in '{commas.iloc[0]}' may mark "
        "decimals or thousands; save the table with decimal points and no thousands separator"
    )


def _find_header(rows: list[list[str]], spelling: dict[str, str]) -> tuple[int, tuple[int, int]]:
    """The header's place, and how sure it is: how many wanted names, then how many filled cells, it has."""
    widths = [sum(bool(cell.strip()) for cell in row) for row in rows]
    named = [len({column_key(cell.lstrip("'")) for cell in row} & spelling.keys()) for row in rows]
    if any(named):
        place = named.index(max(named))
    else:
        usual = Counter(width for width in widths if width).most_common(1)
        place = next((at for at, width in enumerate(widths) if usual and width >= usual[0][0]), 0)
    return place, (named[place], widths[place])


def _column_names(path: Path, header: list[str], spelling: dict[str, str]) -> list[str | int]:
    """A column with no name, such as a saved index, is known by its place."""
    cells = [re.sub(f"^'(?={_FORMULA_START})", "", cell.strip()) for cell in header]
    if twice := [key for key, count in Counter(map(column_key, cells)).items() if key and count > 1]:
        raise CytolabError(f"{path} has two columns called {twice[0]}; rename one")
    return [spelling.get(column_key(cell), cell) or place for place, cell in enumerate(cells)]


def _read_excel(path: Path, spelling: dict[str, str], text: Collection[str]) -> pd.DataFrame:
    try:
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="calamine")
    except Exception as error:  # calamine has an error of its own for each format
        raise CytolabError(f"{path} cannot be read as a workbook ({error}); save it again, or as CSV") from None
    found = {
        name: _find_header(sheet.head(_HEAD_ROWS).to_numpy().tolist(), spelling)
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
    table = sheet.iloc[place + 1 :].set_axis(_column_names(path, sheet.iloc[place].tolist(), spelling), axis=1)
    return table.set_axis(table.index + 1)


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
        table = pd.read_csv(
            path,
            sep=separator,
            encoding="utf-8-sig",
            skiprows=place + 1,
            names=[*_column_names(path, header, spelling), *spare],
            dtype=dict.fromkeys(text, str),
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except UnicodeDecodeError:
        raise CytolabError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8' or as an Excel workbook") from None
    except (csv.Error, pd.errors.ParserError) as error:
        raise CytolabError(f"{path} is not a regular table ({str(error).strip()}); correct that row") from None
    table.index += place + 2
    if (overlong := table[spare].notna().any(axis=1)).any():
        raise CytolabError(
            f"{path}, row {overlong.idxmax()} has more cells than the header; quote any text that holds {separator!r}"
        )
    table.attrs["separator"] = separator
    return table
