import cv2
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from cytolab.data.demo import draw_cell
from cytolab.data.reading.images import read_rgb
from cytolab.data.reading.masks import read_cell_mask
from cytolab.errors import CytolabError
from cytolab.features import FEATURE_SETS
from cytolab.models.unet.network import UNet
from cytolab.segmentation.cells.outliner import CellOutliner
from cytolab.segmentation.cells.rays import Rays, fill
from cytolab.segmentation.cells.trained import TrainedOutliner
from cytolab.segmentation.scores import dice


def scores(rgb, truth, stain="auto"):
    labels = CellOutliner(stain)([rgb])[0].labels
    return dice(labels == 2, truth == 2), dice(labels, truth)


def test_generated_pap_cells():
    random = np.random.default_rng(3)
    found = np.array([scores(*draw_cell(grade % 4, random.normal(0, 9, 3), random)) for grade in range(16)])
    assert found.mean(axis=0).min() > 0.95 and found.min() > 0.85


def test_a_lobed_blood_cell_between_a_red_cell_and_another_white_cell():
    kinds = np.zeros((240, 240), np.uint8)
    lobes = [(2, x, y, 17) for x, y in ((100, 105), (138, 104), (120, 140))]
    for kind, x, y, radius in [(3, 38, 120, 35), (4, 218, 120, 48), (5, 222, 120, 38), (1, 120, 120, 55), *lobes]:
        cv2.circle(kinds, (x, y), radius, kind, -1)
    colours = [(240, 235, 235), (215, 180, 220), (80, 25, 140), (215, 150, 150), (140, 150, 220), (80, 25, 140)]
    rgb = cv2.GaussianBlur(np.array(colours, np.uint8)[kinds], (0, 0), 1)
    assert min(scores(rgb, kinds * (kinds <= 2))) > 0.9


def test_size_depth_and_black_padding_hardly_matter():
    rgb, mask = draw_cell(2, np.zeros(3), np.random.default_rng(0))
    padded = rgb.copy()
    padded[:, -6:] = 0
    large = cv2.resize(rgb, (640, 500)), cv2.resize(mask, (640, 500), interpolation=cv2.INTER_NEAREST_EXACT)
    for image, truth in (large, (rgb.astype(np.uint16) * 257, mask), (rgb[..., 1], mask), (padded, mask)):
        assert min(scores(image, truth)) > 0.93


def cut_out(rgb, mask, margins=((0, 0), (0, 0))):
    return np.pad(rgb * (mask > 0)[..., None], (*margins, (0, 0))), np.pad(mask, margins)


@pytest.mark.parametrize("grade", range(4))
def test_black_round_a_cell_is_no_nucleus(grade):
    rgb, mask = draw_cell(grade, np.zeros(3), np.random.default_rng(grade))
    tight, (height, width) = cut_out(rgb, mask)[0], mask.shape
    turn = cv2.getRotationMatrix2D((width / 2, height / 2), 30, 1)
    eyepiece = cv2.circle(np.zeros_like(mask), (width // 2, height // 2), max(height, width) // 2, 1, -1)
    for image, truth in (
        cut_out(rgb, mask, ((10, 300), (200, 40))),
        (cv2.imdecode(cv2.imencode(".jpg", tight, [cv2.IMWRITE_JPEG_QUALITY, 75])[1], 1), mask),
        ((rgb * cv2.GaussianBlur(np.float32(mask > 0), (0, 0), 1)[..., None]).astype(np.uint8), mask),
        (cv2.warpAffine(rgb, turn, (width, height)), cv2.warpAffine(mask, turn, (width, height), flags=0)),
        (rgb * eyepiece[..., None], mask * eyepiece),
    ):
        assert min(scores(image, truth)) > 0.9


def test_a_cell_cut_out_on_black_measures_as_on_glass():
    rgb, mask = draw_cell(2, np.zeros(3), np.random.default_rng(0))
    on_glass = np.where(mask[..., None] > 0, rgb, np.uint8(240))
    for features in FEATURE_SETS.values():
        np.testing.assert_allclose(features(*cut_out(rgb, mask, ((400, 400),) * 2)), features(on_glass, mask), 1e-4)


def test_a_trained_outliner_runs_on_its_device(simulated_device, simulator):
    torch.manual_seed(0)
    simulator.float64, rgb = False, draw_cell(2, np.zeros(3), np.random.default_rng(0))[0]
    outliner = TrainedOutliner([UNet("test_resnet", 32)], [])
    last = [module for module in outliner.networks[0].modules() if isinstance(module, torch.nn.Conv2d)][-1]
    last.bias.data.zero_()  # so that the untrained network finds something
    expected = outliner([rgb])[0].labels
    assert expected.any() and not expected.all()
    np.testing.assert_array_equal(outliner.to(simulated_device)([rgb])[0].labels, expected)
    assert simulator.synchronisations.total() == 1


@pytest.mark.parametrize("stain", ["auto", "pap", "giemsa"])
def test_an_image_with_no_cell_is_reported(stain):
    noise = np.random.default_rng(0).normal(220, 3, (200, 200, 3)).astype(np.uint8)
    images = [noise, *(np.full((*shape, 3), grey, np.uint8) for shape in ((50, 50), (1, 9)) for grey in (0, 255))]
    for image, result in zip(images, CellOutliner(stain)(images), strict=True):
        assert result.problem and result.labels.shape == image.shape[:2] and not result.labels.any()


def test_any_picture_gives_a_reason_or_finite_features():
    random = np.random.default_rng(0)
    for _ in range(30):
        patches = random.integers(0, 256, (*random.integers(1, 9, 2), 3), np.uint8)
        rgb = cv2.resize(patches, np.geomspace(8, 300, 9)[random.integers(9, size=2)].astype(int).tolist())
        result = CellOutliner()([rgb])[0]
        assert result.problem or all(np.isfinite(kind(rgb, result.labels)).all() for kind in FEATURE_SETS.values())


def test_the_best_outline_follows_evidence_and_bridges_a_gap_in_it():
    truth = cv2.ellipse(np.zeros((120, 120), np.uint8), (60, 60), (45, 28), 30, 0, 360, 1, -1)
    evidence = truth * np.float32(2) - 1
    evidence[57:63, 60:] = 0
    rays = Rays(np.array([60.0, 60.0]), 10, 60)
    assert dice(fill(rays.best_outline(rays.sample(evidence), 0, 0.05), truth.shape), truth) > 0.97


def test_an_unknown_stain_is_refused():
    with pytest.raises(CytolabError, match="pap, giemsa"):
        CellOutliner("eosin")


@pytest.mark.parametrize("on_black", [False, True])
def test_real_white_cells(real_data, on_black):
    found = []
    for path in sorted((real_data / "wbc/images").iterdir())[1::4]:
        rgb = read_rgb(path)
        cell = rgb, read_cell_mask(real_data / "wbc/masks" / path.name, rgb.shape)
        found.append(scores(*(cut_out(*cell, ((75, 75),) * 2) if on_black else cell)))
    assert (np.mean(found, axis=0) > [0.94, 0.93]).all()


def test_the_command_writes_labels_and_scores_a_blank_image_as_a_miss(cytolab, tmp_path):
    rgb, mask = draw_cell(1, np.zeros(3), np.random.default_rng(0))
    for folder, images in (("images", (rgb, rgb * 0 + 230)), ("truth", (mask, mask))):
        (tmp_path / folder).mkdir()
        for name, image in zip(("a", "blank"), images, strict=True):
            Image.fromarray(image).save(tmp_path / folder / f"{name}.png")
    cytolab("segment", "model=cell", f"input={tmp_path}/images", f"truth={tmp_path}/truth", f"output={tmp_path}/out")
    table = pd.read_csv(tmp_path / "out/metrics.csv")
    assert table["dice_nucleus"].tolist() == pytest.approx([1, 0], abs=0.08) and "no nucleus" in table["problem"][1]
    assert (np.asarray(Image.open(tmp_path / "out/a.png")) == mask).mean() > 0.97
