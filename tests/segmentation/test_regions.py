from dataclasses import replace

import cv2
import numpy as np
import pytest
from skimage import data, filters, metrics
from sklearn.metrics import adjusted_rand_score, f1_score, jaccard_score, rand_score

from cytolab.data.reading.images import read_pixels
from cytolab.errors import CytolabError
from cytolab.segmentation.fuzzy import ARTSegmenter, FCMSegmenter
from cytolab.segmentation.job import output_stems
from cytolab.segmentation.regions.baselines import KMeansSegmenter, OtsuSegmenter, WatershedSegmenter
from cytolab.segmentation.regions.mass import outline_mass
from cytolab.segmentation.scores import dice, iou, region_scores

SEGMENTERS = [
    FCMSegmenter(),
    FCMSegmenter(init="pso_ga"),
    ARTSegmenter(),
    ARTSegmenter(rule="improved", shuffle=True),
    OtsuSegmenter(clusters=3),
    KMeansSegmenter(),
    WatershedSegmenter(),
]
GREY, COLOUR = data.camera()[::6, ::6], data.astronaut()[::6, ::6]


@pytest.mark.parametrize("segmenter", SEGMENTERS)
def test_a_batch_matches_its_images_alone(segmenter):
    images = [GREY, COLOUR, data.coins()[::4, ::4], GREY[:20, :9], COLOUR[:30], GREY * np.uint16(200), GREY / 7 - 3]
    for image, found in zip(images, segmenter(images), strict=True):
        alone = segmenter([image])[0]
        np.testing.assert_array_equal(found.labels, alone.labels)
        assert found.figures == pytest.approx(alone.figures)


@pytest.mark.parametrize("segmenter", SEGMENTERS)
def test_plain_images(segmenter):
    halves = np.repeat(np.array([[40000, 40001]], np.uint16), 40, 1).repeat(80, 0)  # alike in their high bytes
    constant, dot, two = segmenter([np.full((70, 70, 3), 9, np.uint8), np.ones((1, 1), np.float32), halves])
    assert not constant.labels.any() and not dot.labels.any()
    assert len(np.unique(two.labels)) == 2 and two.labels[0, 0] != two.labels[0, -1]
    with pytest.raises(CytolabError, match="NaN"):
        segmenter([np.full((4, 4), np.nan)])


@pytest.mark.parametrize("segmenter", [FCMSegmenter(), ARTSegmenter(rho=0.77)])
def test_a_device_without_float64(segmenter, simulated_device, simulator):
    images, simulator.float64 = [GREY, GREY[:50], COLOUR[:20], GREY[:20] * np.uint16(200)], False
    for there, here in zip(replace(segmenter, device="meta")(images), segmenter(images), strict=True):
        assert (there.labels == here.labels).mean() > 0.98


def test_otsu_is_scikit_images():
    deep = GREY * np.uint16(200) + COLOUR[..., 0] // 2
    np.testing.assert_array_equal(OtsuSegmenter()([deep])[0].labels, deep > filters.threshold_otsu(deep))
    expected = np.digitize(GREY, filters.threshold_multiotsu(GREY, 3), right=True)
    np.testing.assert_array_equal(OtsuSegmenter(clusters=3)([GREY])[0].labels, expected)


def test_the_spatial_term_withstands_noise():
    truth = np.arange(96).repeat(96).reshape(96, 96) // 32
    noisy = np.random.default_rng(0).normal(70 + 50 * truth, 22).clip(0, 255).astype(np.uint8)
    plain, spatial = (FCMSegmenter(clusters=3, spatial=a, window=5)([noisy])[0].labels for a in (0, 4))
    assert (plain == truth).mean() < 0.9 and (spatial == truth).mean() > 0.98


@pytest.mark.parametrize("segmenter", [FCMSegmenter, ARTSegmenter, WatershedSegmenter])
def test_a_films_background_and_label_are_left_out(segmenter):
    breast = cv2.ellipse(np.zeros((300, 240), np.uint8), (0, 160), (150, 120), 0, 0, 360, 1, -1)
    film = np.random.default_rng(0).normal(300 + 2000.0 * breast, 30).astype(np.uint16)
    film[10:50, 170:230] = film[30:33, :170] = film[30:80, 20:23] = 4000  # a label, and tape from it to the breast
    found = segmenter(mammogram=True)([film])[0].labels
    assert dice(found, breast) > 0.98 and not found[10:50, 170:230].any()


@pytest.mark.parametrize("axes", [(40, 40), (55, 25)])
@pytest.mark.parametrize("mark", [(180, 190, 320, 330), (140, 150, 360, 370), (250, 260)])
def test_a_mass_outline_follows_the_image_and_not_the_mark(axes, mark):
    mass = cv2.ellipse(np.zeros((512, 512), np.uint8), (250, 260), axes, 30, 0, 360, 1, -1)
    film = np.random.default_rng(0).normal(100 + np.arange(512) / 10 + 30 * mass, 4).astype(np.uint8)
    assert dice(outline_mass(FCMSegmenter(), film, mark).labels, mass) > 0.85


def test_marks_at_edges_and_on_nothing():
    film = cv2.circle(np.full((200, 200), 90, np.uint8), (10, 190), 20, 150, -1)
    assert dice(outline_mass(FCMSegmenter(), film, (-30, 150, 50, 230)).labels, film > 90) > 0.8
    assert outline_mass(FCMSegmenter(), film, (100, 20, 180, 100)).problem
    for mark in [(300, 10), (50, 50, 20, 20)]:
        with pytest.raises(CytolabError):
            outline_mass(FCMSegmenter(), film, mark)


def test_mass_dice_on_mias(real_data):
    scores = []
    for path in sorted((real_data / "mias/images").iterdir()):
        truth = read_pixels(real_data / "mias/masks" / path.name)
        x, y, width, height = cv2.boundingRect(truth)
        box = (x - width / 2, y - height / 2, x + 1.5 * width, y + 1.5 * height)
        scores.append(dice(outline_mass(FCMSegmenter(), read_pixels(path), box).labels, truth))
    assert np.mean(scores) >= 0.7


def test_scores_match_the_libraries():
    found, truth = GREY // 50, COLOUR[..., 1] // 70
    assert list(region_scores(found, truth).values()) == pytest.approx(
        [
            rand_score(truth.ravel(), found.ravel()),
            adjusted_rand_score(truth.ravel(), found.ravel()),
            metrics.variation_of_information(truth, found).sum(),
        ]
    )
    masks = truth.ravel() > 0, found.ravel() > 0
    assert (dice(found, truth), iou(found, truth)) == pytest.approx((f1_score(*masks), jaccard_score(*masks)))


def test_no_two_images_share_an_output():
    names = ["a/x.png", "b/x.png", "b/X.tif", "y.png", "a__x.png", "1.2.3", "1.2.4", "c/z.png", "C/Z.png"]
    stems = output_stems(names)
    assert len({stem.casefold() for stem in stems}) == len(names)
    assert stems[3] == "y" and stems[5] == "1.2.3"
