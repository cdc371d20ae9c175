import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

from cytolab.data.demo import GRADES, SIDE, draw_cell


def draw_field(random, grades=(0, 0, 0, 3), across=4):
    """Cells on a grid with gaps, and specks that are no cells. Gives the pixels, and x, y and label of each cell."""
    rgb, marks = np.full((across * SIDE, across * SIDE, 3), (238, 238, 242), np.uint8), []
    for place in range(across**2):
        x, y = place % across * SIDE, place // across * SIDE
        if random.random() < 0.7:
            grade = random.choice(grades)
            rgb[y : y + SIDE, x : x + SIDE], mask = draw_cell(grade, np.zeros(3), random)
            down, along = np.argwhere(mask == mask.max()).mean(axis=0)
            marks.append((x + round(along), y + round(down), GRADES[grade]))
        else:
            rgb[y + 28 : y + 35, x + 28 : x + 35] = 60
    return rgb, marks


@pytest.fixture(scope="session")
def draw():
    return draw_field


@pytest.fixture(scope="session")
def write_slide():
    def write(path, rgb, pixel_size=None, levels=2):
        tags = {"resolution": (1e4 / pixel_size,) * 2, "resolutionunit": "CENTIMETER"} if pixel_size else {}
        with tifffile.TiffWriter(path) as file:
            for level in range(levels):
                shrunk = np.asarray(Image.fromarray(rgb).reduce(4**level))
                file.write(shrunk, tile=(256, 256), compression="zlib", subfiletype=int(level > 0), **tags)
        return path

    return write


@pytest.fixture(scope="session")
def fields(tmp_path_factory):
    """20 fields with a labels.csv of points. Every other one has no abnormal cell."""
    folder, random, rows = tmp_path_factory.mktemp("fields"), np.random.default_rng(0), []
    for number in range(20):
        rgb, marks = draw_field(random, (0,) if number % 2 else (0, 3))
        Image.fromarray(rgb).save(folder / f"field{number}.png")
        rows += [(f"field{number}.png", *mark) for mark in marks]
    pd.DataFrame(rows, columns=["image", "x", "y", "label"]).to_csv(folder / "labels.csv", index=False)
    return folder


@pytest.fixture(scope="session")
def fields_run(cytolab, tiny, fields, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "fields"
    finder = ["finder.pretrained=false", "finder.duration=0.12", "finder.crop=64", "data.pixel_size=0.5"]
    own = [f"data.root={fields}", "trainer.max_epochs=8", "model.lr=0.01", "report=true", f"output={folder}"]
    cytolab("train", *tiny, *finder, *own)
    return folder
