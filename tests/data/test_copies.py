import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from scipy.ndimage import gaussian_filter

from cytolab import CytolabError
from cytolab.data.copies import search
from cytolab.data.data_sets import DataSet
from cytolab.data.demo import draw_cell
from cytolab.data.reading.arrays import samples_of_images
from cytolab.data.reading.checking import check_images
from cytolab.data.splits import assign_folds


def generated(count, seed=0):
    random = np.random.default_rng(seed)
    return [Image.fromarray(draw_cell(index % 4, random.normal(0, 9, 3), random)[0]) for index in range(count)]


def smear(seed, height=100, width=100):
    """Texture at several scales, as real cells have."""
    noise = np.random.default_rng(seed).normal(size=(3, height, width))
    grey = sum(gaussian_filter(layer, size) * size for layer, size in zip(noise, (1.5, 3, 7), strict=True))
    return Image.fromarray((grey[..., None] * [60, 70, 40] + [150, 130, 170]).clip(0, 255).astype(np.uint8))


def as_jpeg(picture, quality=70):
    picture.save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(buffer)


def samples_of(pictures, **columns):
    return check_images(samples_of_images(pictures), False).having(**{"label": "a"} | columns)


def sets_of(pictures):
    return pd.factorize(search.find_copies(samples_of(pictures).table)["copy_of"])[0].tolist()


CHANGES = [
    ImageOps.mirror,
    as_jpeg,
    ImageOps.grayscale,
    lambda own: own.rotate(37, Image.BILINEAR),
    lambda own: ImageOps.flip(own).rotate(200, Image.BICUBIC, expand=True, fillcolor="white"),
    lambda own: own.rotate(0, translate=(20, -12)),
    lambda own: own.crop((15, 10, 85, 80)).resize((224, 224)),
    lambda own: own.resize((110, 90)),
    lambda own: ImageOps.expand(own, 150),
    lambda own: Image.merge("RGB", ImageEnhance.Brightness(own).enhance(0.6).split()[::-1]),
]


def test_each_kind_of_altered_copy_is_joined_to_its_source_alone():
    sources = [smear(seed) for seed in range(2 * len(CHANGES))]
    copies = [as_jpeg(change(own), 85) for change, own in zip(CHANGES * 2, sources, strict=True)]
    assert sets_of(sources + copies) == list(range(len(sources))) * 2


def test_many_copies_of_one_cell_make_one_set():
    pictures = [smear(seed).rotate(angle, Image.BILINEAR) for seed in range(2) for angle in range(0, 360, 10)]
    assert sets_of(pictures) == [0] * 36 + [1] * 36


def test_crops_that_overlap_by_half_are_joined_and_those_that_touch_are_not():
    field = smear(0, 100, 340)
    assert sets_of([field.crop((left, 0, left + 100, 100)) for left in (0, 50, 100, 190)]) == [0, 0, 0, 1]


def test_generated_cells_are_joined_only_to_their_own_flips_and_turns():
    cells = generated(100)
    views = [cell.transpose(index % 7) for index, cell in enumerate(cells[:28])]
    assert sets_of(cells + views) == [*range(100), *range(28)]


def test_a_shared_scale_bar_or_frame_and_flat_pictures_join_nothing():
    pictures = [smear(seed).rotate(45) for seed in range(8)] + generated(8, 1)
    for picture in pictures:
        ImageDraw.Draw(picture).text((2, 2), "|--| 10 um", "black", stroke_width=2, stroke_fill="white")
    for radius in range(10, 20):
        pictures.append(Image.new("RGB", (64, 64), "white"))
        ImageDraw.Draw(pictures[-1]).circle((30, 30), radius, "purple")
    pictures += [Image.new("RGB", size, "grey") for size in ((1, 1), (400, 1), (64, 64))] + [smear(9, 2, 900)]
    assert sets_of(pictures) == list(range(len(pictures)))
    assert sets_of(pictures[-4:-1]) == [0, 1, 2]  # no keypoint at all


@pytest.fixture(scope="module")
def paired():
    """Ten cells, then a mirror image of each."""
    cells = generated(10, 2)
    return samples_of(cells + [ImageOps.mirror(cell) for cell in cells])


def test_copies_share_a_fold_and_stand_in_for_groups(paired):
    samples = assign_folds(paired, 0)
    first, second = samples.table[["fold", "group"]].to_numpy().reshape(2, 10, 2).tolist()
    assert first == second and samples.table["group"].nunique() == 10
    assert "20 images are altered or overlapping copies of one another, in 10 sets" in samples.notes[-1]
    assert assign_folds(paired, 0, join_copies=False).table["group"].nunique() == 20
    assert assign_folds(paired.having(slide=True), 0).table["unit"].nunique() == 20


def test_the_leak_of_a_given_split_is_counted_and_mended(paired):
    samples = assign_folds(paired.having(part=["train"] * 7 + ["test"] + ["train"] * 8 + ["test"] * 4), 0)
    assert "leaked: 3 of 5 test images" in samples.notes[-1]
    assert samples.table["part"].tolist() == (["train"] * 6 + ["test"] * 4) * 2


def test_copies_tie_their_groups_together(paired):
    groups = [f"patient {index}" for index in (*range(10), 1, *range(1, 10))]
    table = assign_folds(paired.having(group=groups), 0).table
    assert table["unit"].nunique() == 9 and table["unit"][0] == table["unit"][1] and table["group"].tolist() == groups
    with pytest.raises(CytolabError, match="has 1 once copies"):
        assign_folds(paired.having(group=[*range(10), *range(1, 11)]), 0)


def test_the_answer_is_cached_by_content_whatever_the_names_and_order(paired):
    found = search.find_copies(paired.table)
    assert search.find_copies(paired.table[::-1].assign(path="gone.png"))[::-1].equals(found)


def test_overlapping_crops_of_real_fields(real_data):
    table = DataSet(root=real_data / "cric").read(real_data / "cric", True).table
    table = table[table["group"].isin(table["group"].unique()[:6])].reset_index(drop=True)
    table[["x", "y"]] = table["image"].str.extract(r"_(\d+)_(\d+)\.").astype(int)
    table = table.join(search.find_copies(table.assign(digest=table["image"])))
    pairs = table.merge(table, on="group").query("image_x < image_y and abs(x_x - x_y) + abs(y_x - y_y) < 50")
    assert len(pairs) > 5 and (pairs["copy_of_x"] == pairs["copy_of_y"]).mean() > 0.9
    assert table.groupby("copy_of")["group"].nunique().max() == 1
