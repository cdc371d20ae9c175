import pandas as pd
import pytest

from cytolab import CytolabError
from cytolab.data.reading import tables
from cytolab.data.reading.tables import numbers, read_table, write_table

CLEAN = "image,label,area\n007,NA,1.5\n010,None,20.25\n"
FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'image,label,area\n007,NA,"1,5"\n010,None,"20,25"\n',
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Cells of 2026, second batch\n\n" + CLEAN,
    "padded title": "Cells,,\n,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "case and spaces": " Image , LABEL ,Area\n007 , NA, 1.5\n 010,None ,20.25 \n",
    "trailing separators": CLEAN.replace("5\n", "5,\n"),
    "saved index": ",image,label,area\n0,007,NA,1.5\n1,010,None,20.25\n",
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
}


def read(path):
    table = read_table(path, text=["image", "label"], expected=["area"])
    return list(table), table["image"].tolist(), table["label"].tolist(), numbers(table, ["area"])[:, 0].tolist()


EXPECTED = (["image", "label", "area"], ["007", "010"], ["NA", "None"], [1.5, 20.25])


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_result(form, tmp_path):
    (tmp_path / "t.csv").write_bytes(FORMS[form].encode())
    assert read(tmp_path / "t.csv") == EXPECTED


def test_excel_with_a_title_and_a_sheet_of_notes(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame([["read me"]]).to_excel(book, sheet_name="notes", header=False, index=False)
        rows = [
            ["Title", "", ""],
            [""] * 3,
            ["Image", "Label", "Area"],
            ["007", "NA", 1.5],
            [""] * 3,
            ["010", "None", 20.25],
        ]
        pd.DataFrame(rows).to_excel(book, sheet_name="cells", header=False, index=False)
    assert read(tmp_path / "t.xlsx") == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"Title\n" + CLEAN.replace("20.25", "big").encode(), "row 4, column area holds 'big'"),
        (CLEAN.replace("1.5", "").encode(), "row 2, column area is empty"),
        (CLEAN.replace("1.5", "inf").encode(), "row 2, column area"),
        (b'image,label,area\na,b,"1,234"\n', "decimals or thousands"),
        (CLEAN.replace("1.5", "1,5").encode(), "row 2 has more cells"),
        (b"image,label,Label\na,b,c\n", "two columns called label"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (b"", "is empty"),
        (b"image,label,area\n", "no rows"),
    ],
)
def test_what_cannot_be_read_is_named(content, message, tmp_path):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(CytolabError, match=rf"t\.csv.*{message}"):
        read(tmp_path / "t.csv")


def test_a_table_over_the_limit_is_refused(tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_text(CLEAN)
    monkeypatch.setattr(tables, "MAX_TABLE_BYTES", 10)
    with pytest.raises(CytolabError, match="the limit"):
        read(tmp_path / "t.csv")


def test_formulas_stay_text_and_come_back_unchanged(tmp_path):
    write_table(pd.DataFrame({"label": ["=1+1", "@x", "ok"], "=p": [-1.5, 2, 3]}), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text() == "label,'=p\n'=1+1,-1.5\n'@x,2.0\nok,3.0\n"
    back = read_table(tmp_path / "t.csv", text=["label"])
    assert back.to_dict("list") == {"label": ["=1+1", "@x", "ok"], "=p": [-1.5, 2, 3]}
