import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from cytolab.data.demo import draw_cell
from cytolab.data.feeding.augment import for_outlines
from cytolab.data.reading.checking import pixel_digest
from cytolab.data.reading.images import read_rgb
from cytolab.errors import CytolabError
from cytolab.features.measuring import Measurer
from cytolab.models.unet.network import UNet
from cytolab.segmentation.cells.trained import TrainedOutliner, _surest_parts, load_outliner
from cytolab.segmentation.scores import dice

TINY = ["model=unet", "model.backbone=test_resnet", "model.pretrained=false", "model.size=32", "trainer=cpu"]


@pytest.fixture(scope="module")
def run(cytolab, cells, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "unet"
    settings = ["trainer.max_epochs=8", "model.lr=0.02", f"output={folder}"]
    cytolab("train", *TINY, "data=folder", f"data.root={cells}", *settings)
    return folder


@pytest.fixture
def unlabelled(cells, tmp_path):
    for name in ("images", "masks"):
        (tmp_path / "data" / name).mkdir(parents=True)
    for number, mask in enumerate(sorted(cells.rglob("*_mask.png"))[::6]):
        shutil.copy(mask, tmp_path / f"data/masks/{number}.png")
        shutil.copy(str(mask).replace("_mask", ""), tmp_path / f"data/images/{number}.png")
    return [*TINY, "data=folder", f"data.root={tmp_path}/data", "trainer.max_epochs=1", f"output={tmp_path}/run"]


def test_it_learns_and_records_the_images_that_it_saw(run, cells):
    metrics, split = json.loads((run / "metrics.json").read_text()), pd.read_csv(run / "split.csv")
    assert metrics["dice_nucleus"] > 0.85 and metrics["dice_cell"] > 0.93
    assert set(pd.read_csv(run / "metrics.csv")["image"]) == set(split["image"][split["part"] == "test"])
    outliner = load_outliner(run)
    assert set(outliner.trained_on) == {pixel_digest(read_rgb(cells / n)) for n in split.query("part == 'train'").image}
    rgb, mask = draw_cell(2, np.zeros(3), np.random.default_rng(99))
    assert dice(outliner([rgb[:, 4:]])[0].labels == 2, mask[:, 4:] == 2) > 0.85
    assert outliner([np.full((50, 50), 230, np.uint8)])[0].problem


def test_it_stands_in_for_cell(cytolab, run, cells, tmp_path):
    image = cells / "HSIL/generated_00003.png"
    cytolab("features", f"input={image}", f"segmenter={run}", f"output={tmp_path}/table.csv")
    area = (load_outliner(run)([read_rgb(image)])[0].labels == 2).sum()
    assert pd.read_csv(tmp_path / "table.csv")["Narea"][0] == area
    cytolab("segment", f"input={image}", f"run={run}", f"output={tmp_path}/outlined")
    assert (np.asarray(Image.open(tmp_path / "outlined" / image.name)) == 2).sum() == area
    retrained = load_outliner(run)
    retrained.networks[0].head.bias.data += 2
    assert Measurer(segmenter=retrained).measure([image])[0][0, 0] > area


def test_every_fold_of_unlabelled_images(cytolab, unlabelled, tmp_path):
    cytolab("train", *unlabelled, "fold=all")
    scores, metrics = pd.read_csv(tmp_path / "run/metrics.csv"), json.loads((tmp_path / "run/metrics.json").read_text())
    assert scores["image"].nunique() == len(scores) == metrics["cells"] == 16
    assert metrics["dice_cell"] == pytest.approx(scores["dice_cell"].mean())
    assert len(load_outliner(tmp_path / "run").networks) == len(metrics["folds"]) == 5
    (tmp_path / "run/metrics.json").unlink()
    with pytest.raises(CytolabError, match="not a finished run"):
        cytolab("segment", f"input={tmp_path}/data/images", f"run={tmp_path}/run", f"output={tmp_path}/outlined")


def test_a_bad_or_missing_mask_is_named_before_training(cytolab, unlabelled, tmp_path):
    for size, message in ((64, "marks no nucleus"), (20, "is 20×20")):
        Image.new("L", (size, size)).save(tmp_path / "data/masks/3.png")
        with pytest.raises(CytolabError, match=rf"3\.png {message}"):
            cytolab("train", *unlabelled)
    (tmp_path / "data/masks/3.png").unlink()
    with pytest.raises(CytolabError, match=r"none for images/3\.png"):
        cytolab("train", *unlabelled)
    assert not (tmp_path / "run").exists()


def test_an_unsure_speck_is_dropped_and_a_sure_lobe_kept():
    assert _surest_parts(np.array([[9.0, 1, -5, 1, -5, 6]])).tolist() == [[True, True, False, False, False, True]]


def test_augmentation_moves_a_mask_with_its_image():
    shape = np.zeros((32, 32), np.uint8)
    shape[4:14, 8:28] = 255
    changed = for_outlines()(np.tile(shape[..., None], (8, 1, 1, 5)), seed=0) > 127
    assert dice(changed[..., 0], changed[..., 4]) > 0.95 and dice(changed[:4, ..., 4], changed[4:, ..., 4]) < 0.8


@pytest.mark.gpu
def test_cuda_agrees_with_the_cpu():
    network = TrainedOutliner([UNet("test_resnet", 32)], []).networks[0]
    images = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8)
    expected = network(images)
    assert torch.allclose(network.cuda()(images.cuda()).cpu(), expected, atol=1e-2)
