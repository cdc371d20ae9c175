import numpy as np
import pandas as pd
import pytest

from cytolab import CytolabError
from cytolab.data.reading import tables
from cytolab.data.reading.tables import numbers, read_table, table_begins, table_writer, write_table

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
    "summary rows": CLEAN + "\nTotal,,21.75\n,Mean:,10.875\n",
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


@pytest.mark.parametrize(
    ("rows", "areas"),
    [
        ("area;b\n1.500;15.320,5\n980;3", [1500, 980]),
        ("area;b\n1.500;0,25\n1.001;3", [1500, 1001]),
        ("area\tb\n1.500\t0,25\n12000\t3", [1500, 12000]),
        ('area,b\n1.500,"0,25"\n1.001,3', [1500, 1001]),
        ("area;b\n1.500;1\n15.320,5;3", [1500, 15320.5]),
        ("area;b\n1.500;1\n2,5;3", [1500, 2.5]),
        ("area;b\n1.500;1\n1.234.567;3", [1500, 1234567]),
        ("area;b\n1.500;0.25\n2.125;3", [1.5, 2.125]),
        ("area;b\n1.500;0,25\n0.125;3", [1.5, 0.125]),
        ("area;b\n1,500;1\n2,125;3", [1.5, 2.125]),
        ("area;b\n1,500;0.25\n2,125;3", [1500, 2125]),
        ('area,b\n"1,500",0.25\n"2,125",3', [1500, 2125]),
        ('area,b\n"1,500",1\n"1,23,456.5",3', [1500, 123456.5]),
        ("area;b\n1'500.5;1\n\u22121\u202f234,5;3", [1500.5, -1234.5]),
        ("area,b\n1.500,1\n2.125,3", [1.5, 2.125]),
        ('area,b\n1.500,"big, dark"\n2.125,3', [1.5, 2.125]),
        ('area,label\n1.500,"1,2"\n2.125,3', [1.5, 2.125]),
        ("area;b\n1.500;1\n2.125;3", None),
        ("area;b;c\n1.500;0,5;0.5\n2.125;3;3", None),
        ('area,b\n"1,500",1\n2.125,3', None),
    ],
)
def test_a_mark_is_read_as_the_rest_of_the_table_shows(rows, areas, tmp_path):
    (tmp_path / "t.csv").write_text(rows, encoding="utf-8")
    table = read_table(tmp_path / "t.csv", text=["label"], expected=["area"])
    if areas:
        assert numbers(table, ["area"])[:, 0].tolist() == areas
    else:
        with pytest.raises(CytolabError, match=r"row 2, column area: '1.500' may have a mark of decimals or thousands"):
            numbers(table, ["area"])


@pytest.mark.parametrize("marks", [",.", ".,", " ,", "'."])
def test_random_numbers_come_back_from_each_regions_form(marks, tmp_path):
    random = np.random.default_rng(0)
    values = np.column_stack([(10 ** random.uniform(-1, 5, 300)).round(places) for places in range(4)])
    rows = [";".join(f"{value:,.{places}f}" for places, value in enumerate(row)) for row in values]
    (tmp_path / "t.csv").write_text("\n".join(["a;b;c;d", *rows]).translate(str.maketrans(",.", marks)))
    np.testing.assert_array_equal(numbers(read_table(tmp_path / "t.csv"), list("abcd")), values.astype(np.float32))


def test_a_workbooks_true_numbers_are_never_thousands(tmp_path):
    cells = {"true": [1.125, 2.375], "mixed": [1.125, "2,5"], "text": ["1.500", "980"], "id": [1.125, 7]}
    pd.DataFrame(cells, dtype=object).to_excel(tmp_path / "t.xlsx", index=False)
    table = read_table(tmp_path / "t.xlsx", text=["id"])
    assert numbers(table, ["true", "text"]).tolist() == [[1.125, 1500], [2.375, 980]]
    assert numbers(table, ["mixed"]).tolist() == [[1.125], [2.5]]
    assert table["id"].tolist() == ["1.125", "7"]


@pytest.mark.parametrize(("name", "mark"), [("plain.png", b""), ("tế bào 细胞.png", b"\xef\xbb\xbf")])
def test_only_a_table_beyond_ascii_gets_the_mark_that_excel_needs(name, mark, tmp_path):
    path, table = tmp_path / "t.csv", pd.DataFrame({"image": ["a.png", name, "b.png"], "p": [0.5, 1.125, 2.0]})
    with table_writer(path) as write:
        for portion in (table[:0], table[:1], table[1:2], table[2:]):
            write(portion)
        assert not path.exists()
    assert path.read_bytes() == mark + f"image,p\na.png,0.5\n{name},1.125\nb.png,2.0\n".encode()
    assert table_begins(path, b"image,p\n") and not table_begins(path, b"group,")
    pd.testing.assert_frame_equal(pd.read_csv(path), table)
    assert read_table(path, ["image"]).to_dict("list") == table.to_dict("list")


def test_a_class_called_average_is_no_summary(tmp_path):
    (tmp_path / "t.csv").write_text("label,area\naverage,1\ngood,2\naverage,3\n")
    assert len(read_table(tmp_path / "t.csv", ["label"])) == 3


def test_an_accent_is_one_letter_however_it_is_encoded(tmp_path):
    (tmp_path / "t.csv").write_text("group,ae\u0301ra\nRene\u0301,1\nRen\u00e9,2\nRene,3\n", encoding="utf-8")
    table = read_table(tmp_path / "t.csv", ["group"], ["a\u00e9ra"])
    assert table.to_dict("list") == {"group": ["Ren\u00e9", "Ren\u00e9", "Rene"], "a\u00e9ra": [1, 2, 3]}


def test_decimal_commas_are_no_separators_under_an_unknown_header(tmp_path):
    (tmp_path / "t.csv").write_text("a;b\n1,5;2,5\n3,5;4,5\n")
    assert numbers(read_table(tmp_path / "t.csv"), ["a", "b"]).tolist() == [[1.5, 2.5], [3.5, 4.5]]
