"""Labelling every cell of a field image."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from tqdm import tqdm

from ..data.reading.images import read_rgb
from ..data.samples import Samples
from ..errors import CytolabError
from ..segmentation.fields.finding import cut_crops, field_scale, find_cells
from ..segmentation.fields.outputs import annotated_picture, geojson
from ..storage import atomic, write_text
from .classifier import Classifier


def label_fields(classifier: Classifier, fields: Samples, folder: Path, scale: float | None) -> Iterator[pd.DataFrame]:
    """A table for each field, with a row for each cell. Its picture and GeoJSON go into `folder`."""
    assert classifier.crops is not None
    if any(measurer.masks == "given" for measurer in classifier.measurers):
        raise CytolabError("this model needs given masks, which fields lack; train one with features.masks=auto")
    classes = classifier.classes
    named = zip(fields.table["image"], fields.table["path"], strict=True)
    for name, path in tqdm(named, "Fields", len(fields), leave=False, delay=2, disable=None):
        rgb = read_rgb(path)
        cells = find_cells(rgb)
        own_scale = field_scale(cells, classifier.crops) if scale is None else scale
        table = _score_crops(classifier, cut_crops(rgb, cells, classifier.crops, own_scale)).assign(image=name)
        table.insert(1, "cell", np.arange(len(cells)) + 1)
        table.insert(2, "x", [cell.x for cell in cells])
        table.insert(3, "y", [cell.y for cell in cells])
        labels = table["predicted"].tolist()
        with atomic(folder / f"{name}.jpg") as draft:
            Image.fromarray(annotated_picture(rgb, cells, labels, classes.names)).save(draft, quality=92)
        shapes = geojson(cells, labels, classes.names, table[classes.probability_columns].to_dict("records"))
        write_text(folder / f"{name}.geojson", json.dumps(shapes))
        yield table.assign(scale=round(own_scale, 3))


def _score_crops(classifier: Classifier, crops: list[np.ndarray]) -> pd.DataFrame:
    """Through files, so that a crop takes exactly the way that the training images took."""
    with tempfile.TemporaryDirectory() as scratch:
        paths = {f"cell {number}": Path(scratch) / f"cell {number}.bmp" for number in range(1, len(crops) + 1)}
        for path, crop in zip(paths.values(), crops, strict=True):
            Image.fromarray(crop).save(path)
        table = classifier.score(Samples.of_files(paths), explain=True)
    if "problem" in table:
        table["problem"] = [problem.removeprefix(f"{scratch}/") for problem in table["problem"]]
    return table
