import io
import json
import subprocess
import sys

import cv2
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate
from pydicom.uid import JPEG2000Lossless

from cytolab.data.reading.images import read_pixels
from cytolab.errors import CytolabError
from cytolab.segmentation import job
from cytolab.segmentation.base import Segmentation, Segmenter

MODELS = ["fcm_pso", "fcm_ga", "fcm_pso_ga", "fuzzy_art", "fuzzy_art_improved", "otsu", "kmeans", "watershed"]


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def disc(radius=14):
    return cv2.circle(np.zeros((64, 64), np.uint8), (32, 30), radius, 1, -1)


@pytest.fixture
def discs(tmp_path):
    for number in range(10):
        mask = disc(8 + number)
        noisy = np.random.default_rng(number).normal(60 + 120 * mask, 5).astype(np.uint8)
        save(tmp_path / f"data/images/{number}.png", noisy)
        save(tmp_path / f"data/masks/{number}.png", mask * 255)
    return tmp_path / "data"


def test_labels_overlays_and_scores(cytolab, discs, tmp_path):
    out = tmp_path / "out"
    for number in range(4, 10):
        (discs / f"images/{number}.png").unlink()
    settings = ["model.clusters=2", f"input={discs}", f"truth={discs}/masks", f"output={out}"]
    cytolab("segment", *settings, f"compare=[{','.join(MODELS)}]")
    np.testing.assert_array_equal(read_pixels(out / "3.png"), disc(11))
    table = pd.read_csv(out / "metrics.csv")
    assert table["model"].value_counts().to_dict() == dict.fromkeys(["fcm", *MODELS], 4)
    assert (table[table["model"].isin(["fcm", "otsu", "fuzzy_art_improved"])][["dice", "iou"]] == 1).all(axis=None)
    assert all((out / name).is_file() for name in [*table["labels"], "overlays/3.png", "side_by_side/3.png"])
    with pytest.raises(CytolabError, match="never overwritten"):
        cytolab("segment", *settings)


def test_an_inverted_dicom_is_labelled_as_it_is_shown(cytolab, tmp_path):
    file = Dataset()
    file.file_meta, file.SOPClassUID = FileMetaDataset(), "1.2.840.10008.5.1.4.1.1.1.2"
    file.set_pixel_data(3001 - disc().astype(np.uint16), "MONOCHROME1", 12)
    file.save_as(tmp_path / "film.dcm", enforce_file_format=True)
    cytolab("segment", f"input={tmp_path}/film.dcm", f"output={tmp_path}/out")
    np.testing.assert_array_equal(read_pixels(tmp_path / "out/film.png"), disc())


def test_a_windowed_jpeg_2000_dicom(cytolab, tmp_path):
    pixels = (1000 + 100 * disc(20).astype(int) + 900 * disc(12).astype(int) + 900 * disc(5).astype(int)).astype(
        np.uint16
    )
    file, stream = Dataset(), io.BytesIO()
    file.file_meta, file.SOPClassUID = FileMetaDataset(), "1.2.840.10008.5.1.4.1.1.1.2"
    file.set_pixel_data(pixels, "MONOCHROME2", 16)
    Image.fromarray(pixels).save(stream, "JPEG2000", no_jp2=True)
    file.PixelData, file.file_meta.TransferSyntaxUID = encapsulate([stream.getvalue()]), JPEG2000Lossless
    file.WindowCenter, file.WindowWidth = 1100, 400  # the two brightest discs are both white
    file.save_as(tmp_path / "film.dcm", enforce_file_format=True)
    cytolab("segment", f"input={tmp_path}/film.dcm", f"output={tmp_path}/out")
    np.testing.assert_array_equal(read_pixels(tmp_path / "out/film.png"), disc(20) + disc(12))


def test_several_peoples_regions_are_averaged(cytolab, tmp_path):
    save(tmp_path / "set/images/a.png", disc() * 200)
    save(tmp_path / "set/regions/a_0.png", disc() + 1)
    save(tmp_path / "set/regions/a_1.png", np.ones((64, 64), np.uint8))
    cytolab("segment", f"input={tmp_path}/set", f"truth={tmp_path}/set/regions", f"output={tmp_path}/out")
    assert pd.read_csv(tmp_path / "out/metrics.csv")["adjusted_rand_index"].tolist() == pytest.approx([0.5])


@pytest.mark.parametrize(("first", "largest", "count"), [(64, 4, 3), (8, 5, 3), (128, 1, 10)])
def test_batches_go_by_memory(discs, monkeypatch, first, largest, count):
    class Counting(Segmenter):
        device = "cuda"

        def __call__(self, images):
            sizes.append(len(images))
            return [Segmentation(np.zeros(image.shape, np.uint8)) for image in images]

    monkeypatch.setattr(job, "_BATCH_BYTES", 4 * 64 * 64)
    save(discs / "images/0.png", np.zeros((first, first), np.uint8))
    sizes, items = [], [job.Item(path.name, path) for path in sorted((discs / "images").iterdir())]
    assert job.Job({"counting": Counting()}, None).run(items)["image"].tolist() == [item.name for item in items]
    assert (max(sizes), len(sizes)) == (largest, count)


def test_the_fuzzy_segmenters_do_not_import_scikit_learn():
    code = "import sys, cytolab.commands.segment, cytolab.segmentation.fuzzy; sys.exit('sklearn' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_broken_file_costs_no_other(cytolab, tmp_path):
    save(tmp_path / "in/a/x.png", disc() * 200)
    save(tmp_path / "in/b/x.png", disc(5) * 200)
    (tmp_path / "in/cut.png").write_bytes(b"no picture")
    with pytest.raises(CytolabError, match=r"cut\.png"):
        cytolab("segment", f"input={tmp_path}/in", f"output={tmp_path}/out")
    np.testing.assert_array_equal(read_pixels(tmp_path / "out/b__x.png"), disc(5))
    cytolab("segment", f"input={tmp_path}/in", f"output={tmp_path}/again", "skip_broken=true")
    assert pd.read_csv(tmp_path / "again/metrics.csv")["problem"].notna().tolist() == [False, False, True]


def test_a_cell_that_is_not_found_scores_as_a_miss(cytolab, tmp_path, capsys):
    truth = disc(20) + disc(9)
    colours = np.array([[240, 240, 240], [150, 190, 200], [60, 40, 110]], np.uint8)
    for name, image in {"cell": colours[truth], "blank": colours[truth * 0]}.items():
        save(tmp_path / f"in/{name}.png", image)
        save(tmp_path / f"in/{name}_mask.png", truth)
    cytolab("segment", "model=cell", f"input={tmp_path}/in", f"truth={tmp_path}/in", f"output={tmp_path}/out")
    blank, cell = pd.read_csv(tmp_path / "out/metrics.csv").itertuples()
    assert min(cell.dice_nucleus, cell.dice_cell) > 0.85 and blank.dice_cell == blank.iou_nucleus == 0
    assert blank.problem in capsys.readouterr().out


def test_masses_from_a_table_of_boxes(cytolab, discs, tmp_path):
    rows = [(f"{n}.png", 16 - 2 * n, 14 - 2 * n, 48 + 2 * n, 46 + 2 * n) for n in range(10)]
    pd.DataFrame(rows, columns=["image", "left", "top", "right", "bottom"]).to_csv(tmp_path / "marks.csv")
    cytolab("segment", f"input={discs}", f"truth={discs}", f"marks={tmp_path}/marks.csv", f"output={tmp_path}/out")
    assert pd.read_csv(tmp_path / "out/metrics.csv")["dice"].min() > 0.85


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["model=resnet"], "not a ready segmenter"),
        (["model.m=1"], "above 1"),
        (["box=[1,2,3]"], "left,top,right,bottom"),
        (["point=[500,2]"], "outside"),
        (["model=cell", "point=[5,2]"], "takes no box"),
        (["compare=[fcm]"], "twice"),
        (["model=fuzzy_art", "model.rho=1", "model.max_categories=3"], "the limit"),
    ],
)
def test_bad_settings_leave_nothing(cytolab, discs, tmp_path, settings, message):
    with pytest.raises(CytolabError, match=message):
        cytolab("segment", f"input={discs}/images/0.png", f"output={tmp_path}/out", *settings)
    assert not (tmp_path / "out").exists()


def test_train_scores_validation_without_the_test_fold(cytolab, discs, tmp_path):
    common = ["train", "model=fcm", "model.clusters=2", "data=folder", f"data.root={discs}"]
    cytolab(*common, f"output={tmp_path}/full")
    split = pd.read_csv(tmp_path / "full/split.csv")
    for name in split["image"][split["part"] == "test"]:
        (discs / name.replace("images", "masks")).write_bytes(b"never to be opened")
    cytolab(*common, "test=false", f"output={tmp_path}/blind")
    full, blind = (json.loads((tmp_path / name / "metrics.json").read_text()) for name in ("full", "blind"))
    assert full["dice"] == full["validation_score"] == blind["validation_score"] == 1 and "dice" not in blind
    cytolab("segment", f"run={tmp_path}/full", f"input={discs}/images/0.png", f"output={tmp_path}/out")
    np.testing.assert_array_equal(read_pixels(tmp_path / "out/0.png"), disc(8))


def test_a_sweep_without_masks_finds_the_number_of_clusters(cytolab, discs, tmp_path):
    data = ["data=folder", f"data.root={discs}/images"]
    cytolab("train", "-m", "model=fcm", "model.clusters=4,2", *data, f"output={tmp_path}/sweep")
    assert pd.read_csv(tmp_path / "sweep/summary.csv")["model.clusters"].tolist() == [2, 4]
