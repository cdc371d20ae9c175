"""Folders, names and tables as public downloads and laboratories have them."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cytolab import CytolabError
from cytolab.config import compose, plain
from cytolab.data.data_sets import DataSet
from cytolab.data.demo import draw_cell
from cytolab.data.reading.layouts.names import identity
from cytolab.data.reading.sources import open_images

RANDOM = np.random.default_rng(0)
CELL, MASK = draw_cell(1, np.zeros(3), RANDOM)
CLASSES = ("Normal", "HSIL")
FOLDER = plain(compose("train", ["data=folder"]).data)


def save(root, name, pixels=None):
    """By default a cell that no other file has."""
    pixels = CELL[16:48, 16:48] ^ RANDOM.integers(0, 4, (32, 32, 3), np.uint8) if pixels is None else pixels
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(root / name)
    return name


def lay_out(root, template, count=24):
    """The truth: cell `n` of patient `p`, whose diagnosis is `d`. `c` is a class that varies within a patient."""
    rows = [{"n": n, "p": n // 2 + 1, "d": CLASSES[n // 2 % 2], "c": CLASSES[n % 2], "k": n % 2} for n in range(count)]
    rows = [row | {"fold": row["p"] % 3, "half": row["p"] // 7 + 1, "code": chr(65 + row["p"]) * 3} for row in rows]
    return pd.DataFrame(rows, [save(root, template.format(**row)) for row in rows])


def load(root, *words, **settings):
    data = plain(compose("train", ["data=folder", *words]).data) if words else FOLDER
    return DataSet.of(data | settings | {"root": root}).load()


def agrees(samples, column, truth):
    """Whether the column divides the images as the truth does, and no image is lost."""
    found = samples.table.set_index("image")[column]
    pairs = set(zip(found, truth[found.index], strict=True))
    return len(found) == len(truth) and len(pairs) == found.nunique() == truth.nunique()


@pytest.mark.parametrize(
    ("template", "label", "grouped"),
    [
        ("{d}/Patient_{p:02}/{k}.png", "d", True),
        ("{c}/case {p}/images/{n}.png", "c", True),
        ("{d}/{code}/image_{k}.png", "d", True),
        ("{d}/C21-{p:05}/{k}.png", "d", True),
        ("88{p:02}/{k}/{n}.png", "k", True),
        ("all/P{p:02}/{c}/{n}.png", "c", True),
        ("site_{half}/Subject {p}/{d}/{n}.png", "d", True),
        ("training_data/fold_{fold}/{d}/UID_H{p}_{n}_1_hem.bmp", "d", True),
        ("{c}/patient{p}_cell{n}.png", "c", True),
        ("{c}/cell{n}-slide{half}-Pt{p:03}.png", "c", True),
        ("{c}/P{p}_{n}.png", "c", True),
        ("{d}/{d}_{p} ({n}).jpg", "d", True),
        ("im_{c}/im_{c}/CROPPED/{p:03}_{k:02}.bmp", "c", True),
        ("{c}/{c}_{n:04}.tiff", "c", False),
        ("{c}/{p:02}001-{p:02}999/{c}_{n:05}.jpg", "c", False),
        ("{c}/sample_{p}.png", "c", False),
        ("{c}/slide{code[0]}_patch{k}.png", "c", True),
        ("Patient_{code}/{c}/1.png", "c", True),
        ("{c}/IMG_2024_{n}.png", "c", False),
        ("{c}/set{half}_{n:03}.png", "c", False),
        ("{c}/img{p:02}_jpg.rf.{n:032x}.jpg", "c", False),
        ("images_part_{half}/{c}/{n}.png", "c", False),
        ("{c}/{half}0x/{n}.png", "c", False),
        ("{c}/{c} subtype {half}/{n}.png", "c", False),
        ("{p}/{n}.png", "p", False),
        ("class_{p:02}/{n}.png", "p", False),
        ("{p:02}_{code}/{n}.png", "p", False),
    ],
)
def test_classes_and_patients_are_found_in_folders_and_names(template, label, grouped, tmp_path):
    truth = lay_out(tmp_path, template)
    samples = load(tmp_path)
    assert agrees(samples, "label", truth[label])
    assert agrees(samples, "group", truth["p"]) if grouped else "group" not in samples.table
    assert grouped == any("12 groups come from" in note for note in samples.notes)
    assert "diagnosed" not in samples.table
    if "fold" in template:
        assert agrees(samples, "fold", truth["fold"])


def test_two_readings_stop_and_each_named_setting_gives_its_own(tmp_path):
    truth = lay_out(tmp_path, "Scanned{half}x/{c}/{n}.png")
    with pytest.raises(CytolabError, match=r"Scanned1x.*class_level=1\) or HSIL, Normal \(data.class_level=2"):
        load(tmp_path)
    assert agrees(load(tmp_path, class_level=1), "label", truth["half"])
    for samples in (load(tmp_path, class_level=2), load(tmp_path, class_level=-1), load(tmp_path, "data=tct")):
        assert agrees(samples, "label", truth["c"])


def test_patients_and_parts_of_a_download_are_no_classes(tmp_path):
    lay_out(tmp_path / "a", "88{p:02}/{n}.png")
    with pytest.raises(CytolabError, match=r"patients or slides, not classes; set data\.labels"):
        load(tmp_path / "a")
    truth = lay_out(root := tmp_path / "b", "HAM_images_part_{half}/c{n}.png")
    table = pd.DataFrame({"image_id": "c" + truth["n"].astype(str), "dx": truth["c"]})
    table.to_csv(root / "metadata.csv", index=False)
    with pytest.raises(CytolabError, match=r"parts of a download.*data\.labels to .*metadata\.csv"):
        load(root)
    assert agrees(load(root, labels="metadata.csv"), "label", truth["c"])
    table.rename(columns={"dx": "Befund"}).to_csv(root / "labels.csv", index=False)
    with pytest.raises(CytolabError, match=r"data\.label_column to Befund"):
        load(root)
    for half in (1, 2):
        (root / f"HAM_images_part_{half}").rename(root / f"Teil {half}")
    with pytest.raises(CytolabError, match=r"folders Teil 1, Teil 2.*data\.label_column to Befund"):
        load(root)


def test_a_second_copy_within_the_set_is_no_class_and_counts_once(tmp_path):
    truth = lay_out(tmp_path / "a", "cell_images/{c}/{n}.png")
    shutil.copytree(tmp_path / "a/cell_images", tmp_path / "copy")
    shutil.move(tmp_path / "copy", tmp_path / "a/cell_images/cell_images")
    samples = load(tmp_path / "a")
    assert agrees(samples, "label", truth["c"]) and "Left out 24 files" in samples.notes[-1]


def test_loosely_named_parts_are_parts_but_classes_are_not(tmp_path):
    names = [save(tmp_path / "a", f"{part}/{label}/1.png") for part in ("Train", "TestA", "Test-B") for label in "xy"]
    table = load(tmp_path / "a").table.set_index("image").loc[names]
    assert list(table["part"]) == ["train"] * 2 + ["test"] * 4 and list(table["label"]) == list("xyxyxy")
    truth = lay_out(tmp_path / "b", "test_{c}/{n}.png", 4)
    assert agrees(load(tmp_path / "b"), "label", truth["c"])


def test_a_pattern_finds_the_other_groups(tmp_path):
    truth = lay_out(tmp_path, "{c}/{n} von {code}.png")
    assert "group" not in load(tmp_path).table
    assert agrees(load(tmp_path, r"data.group_pattern=von ([A-Z]{1,3})\."), "group", truth["p"])
    for pattern, message in (("BBB", "finds nothing in"), ("(", "no regular expression")):
        with pytest.raises(CytolabError, match=message):
            load(tmp_path, group_pattern=pattern)


def test_spellings_of_a_patient_are_one_and_different_numbers_are_not():
    for first, second in np.random.default_rng(0).integers(1, 300, (200, 2)):
        assert identity(f"{first:05}") == identity(f"{first}.0") == identity(str(first)) == identity(f"{first:.2E}")
        assert identity("".join(chr(0xFF10 + int(digit)) for digit in str(first))) == identity(str(first))
        assert identity(f"P-{first:03}") == identity(f"p{first}") != identity(f"p{first}0")
        assert identity(f"{first}-{second}") != identity(f"{first}{second}")


@pytest.mark.parametrize(
    "template",
    [
        *("{c}/{n}_cp_masks.png", "{c}/{n}-Kern.tif", "{c}/{n}m.bmp", "{c}/label_{n}.png", "{c}/{n}.png"),
        *("{c}/{n}_1.png", "{c}/{n}_nuclei.jpg", "Ground Truth/{c}/{n}.png", "{c}/seg/{n}.png"),
    ],
)
def test_masks_are_known_by_their_content(template, tmp_path):
    truth = lay_out(tmp_path, "{c}/{n}.jpg", 16)
    levels = np.array([0, 300, 700], np.uint16) if "tif" in template else np.array([0, 128, 255], np.uint8)
    masks = {
        name: tmp_path / save(tmp_path, template.format(**row), levels[MASK * (row["n"] != 4)])
        for name, row in truth.iterrows()
    }
    samples = load(tmp_path)
    assert agrees(samples, "label", truth["c"]) and "Took 16 of the images" in samples.notes[0]
    assert samples.table.set_index("image")["mask"].to_dict() == masks


def test_cells_with_a_masks_name_and_blank_or_cut_out_cells_stay(tmp_path):
    names = [save(tmp_path, f"s1{end}.jpg") for end in ("", "-a", "-d", "_seg")]
    names += [save(tmp_path, f"s1_empty{level}.png", np.full((32, 32, 3), level, np.uint8)) for level in (0, 255)]
    names += [save(tmp_path, "s1_cut.png", np.pad(CELL[..., 1] * (MASK > 0), 60))]
    assert sorted(open_images(tmp_path)[0]) == sorted(names)


def test_every_file_that_is_passed_over_is_counted(tmp_path, capsys):
    for name in ("a/1.png", "b/2.png", "b/2_overlay.png"):
        save(tmp_path, name)
    for name in ("a/3.xcf", "a/4.xcf", "b/notes", "scan.mrxs", "scan/Data0000.dat"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("other")
    assert list(open_images(tmp_path)[0]) == ["a/1.png", "b/2.png", "scan.mrxs"]
    printed = capsys.readouterr().out
    assert "Passed over 3 of the files" in printed and "2 .xcf" in printed and "b/2_overlay.png" in printed
    (tmp_path / "labels.csv").write_text("image,label\n1,a\n2,b\n2_overlay,b\n")
    assert "Passed over 3 of the files" in load(tmp_path).notes[1]


@pytest.mark.parametrize(
    ("crops", "fields", "named_after"),
    [
        ("{c}/{c}/CROPPED/{p:03}_01.bmp", "{c}/{c}/{p:03}.jpg", True),
        ("{c}/{n}.jpg", "{c}/10{n}.jpg", False),
        ("crops/{c}/{n}.png", "fields/f{p}.jpg", False),
    ],
)
def test_fields_beside_their_crops_are_left_out(crops, fields, named_after, tmp_path):
    truth = lay_out(tmp_path, crops, 8)
    for _, row in truth.iterrows():
        save(tmp_path, fields.format(**row), np.tile(CELL, (2, 16, 1)))
    samples = load(tmp_path)
    assert agrees(samples, "label", truth["c"]) and "whole fields" in samples.notes[0]
    assert agrees(samples, "group", truth["n"]) if named_after else "group" not in samples.table
    assert len(load(tmp_path, skip_fields=False, class_level=1)) > 8


def test_a_class_of_large_images_is_kept(tmp_path):
    save(tmp_path, "small/1_1.png")
    save(tmp_path, "large/1.png", np.tile(CELL, (2, 16, 1)))
    assert len(load(tmp_path)) == 2


def test_one_hot_tables_in_each_part(tmp_path):
    truth = {}
    for part in ("train", "valid", "test"):
        rows = lay_out(tmp_path / part, "{n}.png", 4)
        lines = [f"{name}, {row.k}, {1 - row.k}, 0\n" for name, row in rows.iterrows()]
        lines.append(save(tmp_path / part, "9.png") + ", 0, 0, 1\n")
        (tmp_path / part / "_classes.csv").write_text("filename, HSIL, Normal, Unlabeled\n" + "".join(lines))
        truth |= {f"{part}/{name}": label for name, label in rows["c"].items()}
    for samples in (load(tmp_path), load(tmp_path, labels="_classes.csv")):
        assert samples.table.set_index("image")["label"].to_dict() == truth and samples.table["part"].nunique() == 3
    for marks, message in (("1,1", "row 2 marks several classes"), ("n/a,", "row 2, column HSIL holds 'n/a'")):
        (tmp_path / "test/_classes.csv").write_text(f"filename,HSIL,Normal\n0.png,{marks}\n1.png,,1\n2.png,1,0\n")
        with pytest.raises(CytolabError, match=message):
            load(tmp_path)


@pytest.mark.parametrize(
    ("file", "written"),
    [
        ("cell ({n}).jpg", "/data/upload/3/0a1b2c{n:02}-cell_{n}.jpg"),
        ("images/0a1b2c{n:02}-cell.jpg", "/data/upload/3/0a1b2c{n:02}-cell.jpg"),
        ("0a1b2c{n:02}-cell{n}.jpg", "cell{n}.jpg"),
        ("new cells/{n}.jpg", "/data/local-files/?d=lab/new%20cells/{n}.jpg"),
        ("{n:03}1.jpg", "{n}1"),
    ],
)
def test_label_studio_exports(file, written, tmp_path):
    truth = lay_out(tmp_path, file, 6)
    lines = [f"{row.n},1,{row.c if row.n else ''},{row.n + 7},{written.format(**row)}\n" for _, row in truth.iterrows()]
    (tmp_path / "labels.csv").write_text("annotation_id,annotator,choice,id,image\n" + "".join(lines))
    assert load(tmp_path).table.set_index("image")["label"].to_dict() == truth["c"][1:].to_dict()


def measurements(tmp_path, *words, **columns):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["Nucleus: Area", "Euler number"])
    table.assign(**{"Class": np.repeat(CLASSES, 30)} | columns).to_csv(tmp_path / "t.csv", index=False)
    return load(tmp_path / "t.csv", "data=table", *words)


def test_identifiers_are_never_measurements(tmp_path):
    numbers = np.arange(60) // 5
    others = ("Slide Nr.", "lesion_id", "Sample code number", "CellID", "Centroid X µm", "Batch")
    samples = measurements(tmp_path, **{"Patient No": numbers, "lfd": range(60)}, **dict.fromkeys(others, numbers % 2))
    assert samples.columns == ["Nucleus: Area", "Euler number"] and samples.table["group"].nunique() == 12
    assert "are Nucleus: Area, Euler number." in samples.notes[0] and "lesion_id" in samples.notes[0]
    with pytest.raises(CytolabError, match=r"data\.group_column=Proband.*data\.columns"):
        measurements(tmp_path, Proband=numbers)
    assert len(measurements(tmp_path, "data.group_column=Proband", Proband=numbers).columns) == 2
    assert len(measurements(tmp_path, area=np.arange(1001, 1061), nuclei=np.arange(60) % 12).columns) == 4


def test_a_qupath_export_trains_on_its_labelled_cells(tmp_path):
    about = {"Image": [f"s{n % 6}.svs" for n in range(60)], "Object ID": [f"f{n:x}" for n in range(60)], "Name": ""}
    about |= {"Object type": ["Annotation"] + ["Cell"] * 59, "Num Detections": [59] + [None] * 59, "Parent": "Tumor"}
    samples = measurements(tmp_path, Class=["Tumor", "Stroma", ""] * 20, **about)
    assert samples.columns == ["Nucleus: Area", "Euler number"]
    expected = {f"f{n:x}": f"s{n % 6}.svs" for n in range(1, 60) if n % 3 < 2}
    assert samples.table.set_index("image")["group"].to_dict() == expected


@pytest.mark.parametrize(
    ("template", "header", "written"),
    [
        ("Patient_{p:02}/{n}.png", "patient", "patient_{p}"),
        ("Patient_{p:02}/{k}/{n}.png", "Patient No", "{p}"),
        ("{p:03}/{n}.png", "id", "{p}"),
        ("scans/{code} (2021)/{k}.png", "name", "{code}"),
        ("{p:03}_{k}.png", "case", "{p}.0"),
        ("{k}/S21-{p}_{n}.png", "slide", "s21-{p:04}"),
        ("cell{n}_patient{p}.png", "patient", "{p}"),
        ("{code}/{n}.png", "patient,slide", "{p},{code}.svs"),
    ],
)
def test_a_row_for_each_patient(template, header, written, tmp_path):
    truth = lay_out(tmp_path, template)
    rows = [*truth.drop_duplicates("p").iloc[1:].to_dict("records"), {"p": 99, "code": "ZZZ", "d": "HSIL"}]
    lines = [f"{written.format(**row)},{row['d']}\n" for row in rows]
    (tmp_path / "labels.csv").write_text(f"{header},diagnosis\n" + "".join(lines))
    samples, truth = load(tmp_path), truth[truth["p"] > 1]
    assert samples.table.set_index("image")["label"].to_dict() == truth["d"].to_dict()
    assert agrees(samples, "group", truth["p"]) and samples.table["diagnosed"].all()
    assert "1 rows" in samples.notes[0] and "Left out 2 images" in samples.notes[1]
    assert "diagnosed" not in load(tmp_path, diagnoses=False).table


def test_faults_of_a_table_of_patients_are_named(tmp_path):
    lay_out(tmp_path, "Patient_{p}0/{k}.png")
    for rows, message in (("010,a\n10,b\n20,a", "rows 2, 3: 010 has more than one label"), ("0,a\n1,b", "no folder")):
        (tmp_path / "labels.csv").write_text(f"patient,diagnosis\n{rows}\n")
        with pytest.raises(CytolabError, match=message):
            load(tmp_path)


def test_diagnoses_can_be_forced_on_groups_with_one_label(tmp_path):
    lay_out(tmp_path / "a", "{d}/Patient_{p}/{n}.png")
    assert load(tmp_path / "a", diagnoses=True).table["diagnosed"].all()
    for name, template, message in (("b", "{c}/Patient_{p}/{n}.png", "have several"), ("c", "{c}/{n}.png", "needs")):
        lay_out(tmp_path / name, template, 6)
        with pytest.raises(CytolabError, match=message):
            load(tmp_path / name, diagnoses=True)


def test_any_column_names_the_split(tmp_path):
    truth = lay_out(tmp_path, "P{p:02}/{n}.png")
    truth = truth.assign(cohort=truth["half"].map({1: "Discovery", 2: "Validation"}), year=2008 + truth["fold"])
    table = truth.rename(columns={"p": "patient", "d": "label"}).drop_duplicates("patient")
    table[["patient", "label", "cohort", "year"]].assign(fold=0).to_csv(tmp_path / "labels.csv", index=False)

    def split(column, *words):
        samples = load(tmp_path, *words)
        assert "gives the split" in samples.notes[0]
        return samples.table.set_index("image")[column][truth.index].tolist()

    assert split("part", "data.split_column=cohort") == [("train", "validation")[h - 1] for h in truth["half"]]
    assert split("fold", "data.split_column=year") == truth["fold"].tolist()
    assert split("fold", "data.split_column=patient") == (truth["p"] - 1).tolist()
    tested = split("part", "data.split_column=year", "data.test_values=[2009,2010]")
    assert tested == ["test" if fold else "train" for fold in truth["fold"]]
    with pytest.raises(CytolabError, match="holds 2008, 2009, 2010, and not 2020"):
        load(tmp_path, split_column="year", test_values=2020)


def test_real_sets_keep_their_classes_and_groups(real_data):
    def read(name, **settings):
        return DataSet(**settings).read(real_data / name, labelled=True).table

    apl = read("apl", labels=real_data / "apl/patients.csv")
    assert apl.groupby("group")["label"].first().value_counts().to_dict() == {"AML": 60, "APL": 22}
    assert (apl["group"] == apl["image"].str.partition("/")[0]).all() and len(apl) == 4920
    lbc = read("lbc", labels=real_data / "lbc_sources.csv")
    assert (len(lbc), lbc["label"].nunique(), lbc["group"].nunique()) == (795, 4, 60)
    for name, count in (("marrow21", 188), ("labs/bccd", 348), ("labs/tecom", 214), ("barcelona_other", 160)):
        table = read(name)
        assert len(table) == count and "group" not in table
        assert (table["label"] == table["image"].str.partition("/")[0]).all()
