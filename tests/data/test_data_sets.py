import functools
import http.server
import shutil
import threading
import zipfile

import numpy as np
import pytest
from PIL import Image

from cytolab import CytolabError
from cytolab.config import compose, plain
from cytolab.data.data_sets import DataSet
from cytolab.data.reading import sources


def make(root, *names):
    for index, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((8, 8, 3), index, np.uint8)).save(root / name)
    return root


def data_set(*settings):
    return DataSet.of(plain(compose("train", [str(setting) for setting in settings]).data))


def load(root, *settings, data="folder"):
    return data_set(f"data={data}", f"data.root={root}", *settings).load()


def column(samples, name="label"):
    return dict(zip(samples.table["image"], samples.table[name], strict=True))


def test_nested_folders_with_clutter_masks_links_and_one_name_twice(tmp_path):
    root = make(tmp_path / "dữ liệu, (1) [新]", "正常/0001-1000/x.PNG", "bất thường/x.png", "bất thường/x_mask.png")
    make(tmp_path / "elsewhere", "y.png")
    (root / "正常/linked").symlink_to(tmp_path / "elsewhere")
    (root / "正常/loop").symlink_to(root)
    (root / "__MACOSX").mkdir()
    for name in (".DS_Store", "正常/._x.jpg", "正常/Thumbs.db", "__MACOSX/x.png", "正常/notes.txt"):
        (root / name).write_text("clutter")
    samples = load(root)
    assert column(samples) == {
        "正常/0001-1000/x.PNG": "正常",
        "正常/linked/y.png": "正常",
        "bất thường/x.png": "bất thường",
    }
    assert column(samples, "mask")["bất thường/x.png"].name == "x_mask.png"


def test_a_zip_gives_the_folders_result_with_its_labels_file(cells, tmp_path):
    zipped = shutil.make_archive(tmp_path / "cells", "zip", cells.parent, cells.name)
    kept = ["image", "label", "group", "digest"]
    assert load(zipped).table[kept].equals(load(cells).table[kept])


def test_a_labels_file_is_found_inside_a_wrapping_folder(cells, tmp_path):
    shutil.copytree(cells, tmp_path / "unpacked")
    assert load(tmp_path).table["group"].nunique() == 12


def test_a_zip_cannot_write_outside_or_pass_the_limit(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../outside.png", b"0123456789")
    with pytest.raises(CytolabError, match="outside its own folder"):
        load(tmp_path / "a.zip")
    monkeypatch.setattr(sources, "MAX_UNPACKED_BYTES", 5)
    with pytest.raises(CytolabError, match="the limit"):
        load(tmp_path / "a.zip")


def test_train_and_test_folders_are_parts_and_never_classes(tmp_path):
    samples = load(make(tmp_path, "Train/a/1.png", "Train/b/2.png", "val/a/3.png", "test/b/4.png"))
    assert column(samples) == {"Train/a/1.png": "a", "Train/b/2.png": "b", "val/a/3.png": "a", "test/b/4.png": "b"}
    assert sorted(samples.table["part"]) == ["test", "train", "train", "validation"]


def test_spellings_of_a_class_match_and_severity_gives_the_order(tmp_path):
    samples = load(make(tmp_path, "NILM/1.png", "asc-us/2.png", "3_HSIL/3.png", "normal/4.png"), data="tct")
    assert list(column(samples).values()).count("Normal") == 2
    classes = data_set("data=tct").vocabulary.describe(samples.table["label"])
    assert (classes.names, classes.normal, classes.distances[0]) == (["Normal", "ASCUS", "HSIL"], ["Normal"], [0, 1, 3])


def test_an_unknown_class_says_how_to_merge_or_drop_it_and_both_work(tmp_path):
    make(tmp_path, "Normal/1.png", "HSIL/2.png", "ASC-H/3.png")
    with pytest.raises(CytolabError, match=r"'data.merge=\{ASC-H:CLASS\}'.*'data.drop=\[ASC-H\]'"):
        load(tmp_path, data="tct")
    assert column(load(tmp_path, "data.merge={ASC-H:HSIL}", data="tct"))["ASC-H/3.png"] == "HSIL"
    dropped = load(tmp_path, "data.drop=[ASC-H]", data="tct")
    assert len(dropped) == 2 and "Dropped 1" in dropped.notes[0]


def test_class_names_in_any_script_work_on_the_command_line(tmp_path):
    make(tmp_path, "正常/1.png", "bất thường/2.png", "癌 (1)/3.png")
    data = data_set(
        "data=folder",
        f"data.root={tmp_path}",
        "data.severity=[正常,bất thường]",
        "data.normal=正常",
        "data.merge={癌 (1):bất thường}",
    )
    classes = data.vocabulary.describe(data.load().table["label"])
    assert (classes.names, classes.normal) == (["正常", "bất thường"], ["正常"])


def test_marrow_distances_follow_lineages():
    classes = data_set("data=bone_marrow").vocabulary.describe(["LYT", "NGS", "BLA", "PMO", "MMZ"])
    assert classes.names == ["BLA", "PMO", "MMZ", "NGS", "LYT"]
    assert classes.distances[1] == [1, 0, 2, 3, 3]


def test_labels_file_with_bare_names_backslashes_and_patients(tmp_path):
    make(tmp_path, "p/007.png", "q/b.png", "q/c.png", "q/unlisted.png")
    (tmp_path / "Labels.CSV").write_text("File;Class;Patient ID\n007;NA;01\nq\\b.png;None;1\nC:\\data\\q\\C.PNG;NA;1\n")
    samples = load(tmp_path)
    assert column(samples) == {"p/007.png": "NA", "q/b.png": "None", "q/c.png": "NA"}
    assert column(samples, "group") == {"p/007.png": "01", "q/b.png": "01", "q/c.png": "01"}
    assert "no row" in samples.notes[0] and "q/unlisted.png" in samples.notes[0]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("gone.png,a,1", r"not in the data: gone.png \(row 2\)"),
        ("x.png,a,1", "row 2: x.png could be a/x.png or b/x.png"),
        ("a/x.png,a,1\na/x.png,b,1", "rows 2, 3: a/x.png has more than one label"),
        ("a/x.png,a,", "row 2, column group is empty"),
    ],
)
def test_faults_of_a_labels_file_are_named(rows, message, tmp_path):
    (make(tmp_path, "a/x.png", "b/x.png") / "labels.csv").write_text(f"image,label,group\n{rows}\n")
    with pytest.raises(CytolabError, match=message):
        load(tmp_path)


def test_all_broken_images_are_named_and_one_setting_skips_them(tmp_path):
    make(tmp_path, "a/1.png", "b/2.png")
    for name in ("a/empty.jpg", "b/other.png"):
        (tmp_path / name).touch()
    with pytest.raises(CytolabError, match=r"empty\.jpg.*other\.png.*data\.skip_broken=true"):
        load(tmp_path)
    assert list(load(tmp_path, "data.skip_broken=true").skipped) == ["a/empty.jpg", "b/other.png"]


def test_missing_root_empty_class_and_demo_with_a_root_are_errors(tmp_path):
    with pytest.raises(CytolabError, match=r"does not exist; set data\.root"):
        load(tmp_path / "gone")
    with pytest.raises(CytolabError, match=r"set data\.root"):
        data_set("data=tct").load()
    with pytest.raises(CytolabError, match="generates its own cells"):
        load(tmp_path, data="demo")
    (make(tmp_path, "a/1.png", "b/2.png") / "c").mkdir()
    with pytest.raises(CytolabError, match="/c holds no images"):
        load(tmp_path)


def test_herlev_downloads_once_and_keeps_no_bad_download(tmp_path, monkeypatch):
    monkeypatch.setenv("CYTOLAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    make(tmp_path / "smear/pictures", "normal_columnar/11-12-001.BMP", "light_dysplastic/21-22-001.BMP")
    shutil.make_archive(tmp_path / "smear", "zip", tmp_path, "smear")
    (tmp_path / "page.zip").write_text("<html>moved</html>")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"data.url=http://127.0.0.1:{server.server_port}"
        for name in ("gone.zip", "page.zip"):
            with pytest.raises(CytolabError, match=r"cannot be downloaded.*data\.root"):
                data_set("data=herlev", f"{url}/{name}").load()
        assert sorted(data_set("data=herlev", f"{url}/smear.zip").load().table["group"]) == ["11", "21"]
        server.shutdown()
    assert len(data_set("data=herlev", f"{url}/smear.zip").load()) == 2


def test_a_table_keeps_ids_folds_and_groups_out_of_its_measurements(tmp_path):
    (tmp_path / "t.csv").write_text("ID,area,Patient,Class,fold,dark\n01,1.5,7,2,0,3\n02,2.5,8,1,1,4\n")
    samples = load(tmp_path / "t.csv", data="table")
    assert samples.columns == ["area", "dark"] and sorted(samples.values.tolist()) == [[1.5, 3], [2.5, 4]]
    assert column(samples, "group") == {"01": "7", "02": "8"}


def test_herlev_images_and_sheet_agree_with_the_published_groups(real_data):
    root = real_data / "herlev/smear2005.zip"
    images, sheet = (load(root, data=name) for name in ("herlev", "herlev_features"))
    assert (len(images), images.table["group"].nunique(), images.table["mask"].notna().sum()) == (917, 323, 917)
    assert {name.rpartition("/")[2]: label for name, label in column(images).items()} == column(sheet)
    assert sheet.values.shape == (917, 20)


def test_the_full_marrow_layout_loads(real_data):
    assert load(real_data / "marrow21", data="bone_marrow").table["label"].nunique() == 21
