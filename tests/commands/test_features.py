import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cytolab.data.reading.sources import open_root
from cytolab.errors import CytolabError
from cytolab.features import FEATURE_SETS


@pytest.fixture
def folder(cells, tmp_path):
    for name in ("images", "drawn"):
        (tmp_path / name).mkdir()
    for number, mask in enumerate(sorted(cells.glob("HSIL/*_mask.png"))[:6]):
        shutil.copy(mask, tmp_path / f"drawn/{number}.png")
        shutil.copy(str(mask).replace("_mask", ""), tmp_path / f"images/{number}.png")
    return tmp_path


@pytest.fixture
def features(cytolab, tmp_path):
    def run(*settings):
        cytolab("features", *settings, f"output={tmp_path / 'table.csv'}", "overwrite=true")
        return pd.read_csv(tmp_path / "table.csv")

    return run


def test_given_and_automatic_masks_agree(features, folder):
    given = features(f"input={folder}/images", f"masks={folder}/drawn")
    assert list(given) == ["image", *FEATURE_SETS["herlev20"].names]
    assert given["Narea"][0] == (np.asarray(Image.open(folder / "drawn/0.png")) == 255).sum()
    assert features(f"input={folder}/images/0.png", f"masks={folder}/drawn/0.png").equals(given[:1])
    automatic = features(f"input={folder}/images", "set=marrow23", "pixel_size=0.5")
    assert automatic["Narea"].to_numpy() == pytest.approx(given["Narea"] / 4, rel=0.15)


def test_labels_go_into_the_table_and_masks_may_lie_beside_the_images(features, cells):
    table = features(f"input={cells}", f"masks={cells}")
    labels = pd.read_csv(cells / "labels.csv").sort_values("image", ignore_index=True)
    assert table[list(labels)].equals(labels) and table.notna().all(axis=None)


def test_bad_masks_leave_empty_rows_and_are_named(features, folder, capsys):
    Image.new("L", (64, 64)).save(folder / "drawn/0.png")
    Image.new("L", (30, 64), 2).save(folder / "drawn/1.png")
    Image.open(folder / "drawn/2.png").point(lambda grey: 255 * (grey == 255)).save(folder / "drawn/2.png")
    (folder / "images/3.png").write_bytes(b"broken")
    table, printed = features(f"input={folder}/images", f"masks={folder}/drawn"), capsys.readouterr().out
    assert table["Narea"].isna().tolist() == [True] * 4 + [False] * 2
    for number, reason in enumerate(("empty", "30×64", "no cytoplasm", "not an image")):
        problem = table["problem"][number]
        assert f"{number}.png" in problem and reason in problem and problem in printed
    with pytest.raises(CytolabError, match=r"0\.png: the mask is empty"):
        features(f"input={folder}/images/0.png", f"masks={folder}/drawn")


@pytest.mark.parametrize(
    "settings, message",
    [
        (["set=other"], "herlev20 or marrow23"),
        (["pixel_size=0"], "pixel size"),
        (["masks={}/images"], "no mask for 0.png"),
        (["segmenter={}"], "not a finished run"),
        (["masks={}/drawn", "stain=pap"], "only one"),
    ],
)
def test_bad_settings(features, folder, settings, message):
    with pytest.raises(CytolabError, match=message):
        features(f"input={folder}/images", *(setting.format(folder) for setting in settings))


def test_a_run_decides_how_to_measure(cytolab, features, folder, cells):
    training = ["model=knn", "data=tct", f"data.root={cells}", "features.masks=given", "features.pixel_size=2"]
    cytolab("train", *training, "report=false", f"output={folder}/run")
    source = f"input={folder}/images", f"masks={folder}/drawn"
    assert features(*source, f"run={folder}/run").equals(features(*source, "pixel_size=2"))
    with pytest.raises(CytolabError, match="has no mask"):
        features(source[0], f"run={folder}/run")


def test_herlev_agrees_with_its_published_sheet(features, real_data):
    archive = real_data / "herlev/smear2005.zip"
    table = features(f"input={archive}", f"masks={archive}")
    sheet = pd.read_excel(next(open_root(archive).glob("*.xls"))).set_index("ID")
    sheet = sheet.loc[table.pop("image").str.rpartition("/")[2]]
    assert table.shape == (917, 20)
    for name, published in zip(table, sheet, strict=False):
        least = 0.95 if name[1:] in ("elong", "round", "max", "min") else 0.99
        assert np.corrcoef(table[name], sheet[published])[0, 1] >= least, name
