"""Labelling every cell of a field image."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from tqdm import tqdm

from ..data.reading.images import InMemory, read_rgb
from ..data.reading.pixel_size import read_pixel_size
from ..data.samples import Samples
from ..errors import CytolabError, some_of
from ..models.checks import require_number
from ..segmentation.fields.finding import cut_crops, find_cells, stain_of
from ..segmentation.fields.outputs import annotated_picture, geojson
from ..storage import atomic, write_text
from .classifier import Classifier

_LEAST_SCALE, _MOST_SCALE = 0.02, 50


def label_fields(
    classifier: Classifier, fields: Samples, folder: Path, scale: float | None, pixel_size: float | None = None
) -> Iterator[pd.DataFrame]:
    """A table for each field, with a row for each cell. Its picture and GeoJSON go into `folder`.

    The arguments are checked at the call, and each field is searched when its table is asked for.
    """
    if classifier.crops is None:
        raise CytolabError("this model was not trained on crops of cells, and cannot read fields; train one on images")
    if any(measurer.masks == "given" for measurer in classifier.measurers):
        raise CytolabError("this model needs given masks, which fields lack; train one with features.masks=auto")
    for name, value in (("scale", scale), ("pixel_size", pixel_size)):
        require_number(name, value, optional=True)
    trained = classifier.crops.get("pixel_size")
    scales = [_scale(path, scale, pixel_size, trained) for path in fields.table["path"]]
    print(f"Stain: {stain_of(classifier.crops)}, as in training")
    for source, count in Counter(source for _, source in scales).items():
        used = some_of(dict.fromkeys(f"{own:.3g}" for own, origin in scales if origin == source))
        print(f"Scale: {used} for {count:,} of {len(scales):,} fields, {source}")
    return _labelled(classifier, fields, folder, [own for own, _ in scales])


def _scale(path: Path, scale: float | None, pixel_size: float | None, trained: float | None) -> tuple[float, str]:
    """A field's µm per pixel over the training images', and where that came from. Size is evidence: never guess it."""
    if scale:
        source = "as given"
    elif not trained:
        if pixel_size:
            raise CytolabError(
                "pixel_size cannot be used, as the model does not know its training images'; "
                "set scale to the field's µm per pixel over theirs, or train with data.pixel_size"
            )
        return 1.0, "as the training images' pixel size is unknown; set scale if the magnification differs"
    elif own := pixel_size or read_pixel_size(path):
        scale = own / trained
        source = f"from {'pixel_size' if pixel_size else 'the pixel size in the file'} over {trained:g} µm in training"
    else:
        return 1.0, f"as the file gives no pixel size; set pixel_size if it is not {trained:g} µm, as in training"
    if not _LEAST_SCALE <= scale <= _MOST_SCALE:
        raise CytolabError(
            f"the scale of {path} is {scale:g} ({source}), outside {_LEAST_SCALE} to {_MOST_SCALE}; "
            "set pixel_size in µm, or scale to the field's µm per pixel over the training images'"
        )
    return float(scale), source


def _labelled(classifier: Classifier, fields: Samples, folder: Path, scales: list[float]) -> Iterator[pd.DataFrame]:
    assert classifier.crops is not None
    classes = classifier.classes
    named = zip(fields.table["image"], fields.table["path"], scales, strict=True)
    for name, path, scale in tqdm(named, "Fields", len(fields), leave=False, delay=2, disable=None):
        rgb = read_rgb(path)
        cells = find_cells(rgb, stain_of(classifier.crops))
        table = _score_crops(classifier, cut_crops(rgb, cells, classifier.crops, scale)).assign(image=name)
        table.insert(1, "cell", np.arange(len(cells)) + 1)
        table.insert(2, "x", [cell.x for cell in cells])
        table.insert(3, "y", [cell.y for cell in cells])
        labels = table["predicted"].tolist()
        with atomic(folder / f"{name}.jpg") as draft:
            Image.fromarray(annotated_picture(rgb, cells, labels, classes.names)).save(draft, quality=92)
        shapes = geojson(cells, labels, classes.names, table[classes.probability_columns].to_dict("records"))
        write_text(folder / f"{name}.geojson", json.dumps(shapes))
        yield table.assign(scale=round(scale, 3))


def _score_crops(classifier: Classifier, crops: list[np.ndarray]) -> pd.DataFrame:
    cells = [InMemory(f"cell {number}", crop) for number, crop in enumerate(crops, 1)]
    return classifier.score(Samples.of_files({cell.name: cell for cell in cells}), explain=True)
