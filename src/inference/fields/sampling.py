"""Cells for learning diagnoses from, out of fields and slides that have no marks."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from tqdm import tqdm

from ...data.fields.cutting import with_crops
from ...data.fields.scenes import open_scene
from ...data.reading.checking import check_images
from ...data.samples import Samples
from ...errors import CytolabError, some_of
from ...models import saving
from ...models.batching import side_by_side
from ...models.finder.network import PAP_FINDER, Finder
from ..scale import scale_of
from .locating import LearntLocator, finder_of, locator_for

_BLOOD_CROP = 250


def found_cells(scenes: Samples, settings: Mapping[str, Any], device: torch.device) -> tuple[Samples, Finder | None]:
    """Up to `patients.cells` of each patient, from tiles in a random order. Also gives the finder, if it is learnt."""
    own, data, most = settings["finder"], settings["data"], settings["patients"]["cells"]
    if not own["run"] and data["stain"] == "auto":
        raise CytolabError("finding cells needs their stain; set data.stain to pap or giemsa, or finder.run to a run")
    finder = finder_of(own["run"]) if own["run"] else saving.load(PAP_FINDER) if data["stain"] == "pap" else None
    crop, trained = (
        own["crop"] or (finder.fields["crop"] if finder else _BLOOD_CROP),
        finder and finder.fields["pixel_size"],
    )
    if finder:  # it learnt on crops of another size, so its cells were of another size too
        stretch = crop / finder.fields["crop"]
        sizes = {"crop": crop} | {key: finder.fields[key] * stretch for key in ("cell_radius", "nucleus_radius")}
        finder.shrink, finder.fields = finder.shrink * stretch, finder.fields | sizes
        trained = trained and trained / stretch
    crops = {"width": crop, "height": crop, "fitted": 0, "stain": data["stain"]}
    locator = locator_for(crops, finder, None, device)
    if isinstance(locator, LearntLocator):
        locator.least = locator.finder.fields["sure"]
    trained = trained or data["pixel_size"] or open_scene(scenes.table["path"].iloc[0]).pixel_size

    def of_patient(table: pd.DataFrame) -> list[dict[Any, Any]]:
        rows: list[dict[Any, Any]] = []
        for first in table.to_dict("records"):
            scene, enough = open_scene(first["path"]), len(rows) + -(-most // len(table))
            scale = scale_of(first["path"], scene.pixel_size or data["pixel_size"], trained, None, None)[0]
            random, tiles = np.random.default_rng(0), locator.tiles(scene.box(scale))
            for place in random.permutation(len(tiles)):
                finds = locator.cells(scene, tiles[place], scale)[0][["x", "y"]].to_numpy(float) / scale
                for x, y in random.permutation(finds).round(1).tolist():
                    named = {"image": f"{first['image']}@{x},{y}", "field": first["image"], "source": first["path"]}
                    rows.append(first | named | {"x": x, "y": y, "scale": scale, "pixel_size": trained})
                if len(rows) >= enough:
                    break
            del rows[enough:]
        return rows

    patients = [table for _, table in scenes.table.groupby("group")]
    found = tqdm(side_by_side(of_patient, patients), "Finding cells", len(patients), False, delay=2, disable=None)
    table = pd.DataFrame([row for rows in found for row in rows])
    if empty := sorted({*scenes.table["group"]} - {*table.get("group", ())}):
        raise CytolabError(f"no cell was found for {some_of(empty)}; check data.stain and finder.crop, or remove them")
    cells = with_crops(replace(scenes, table=table.drop(columns="slide", errors="ignore")), crop)
    cells = replace(check_images(cells, False), skipped=scenes.skipped)
    cells = cells.noting(
        f"Found {len(cells):,} cells in {len(scenes):,} fields or slides; crops are {crop} pixels across."
    )
    return cells.take(cells.table["digest"].argsort(kind="stable")), finder
