"""A finder and a classifier together: from a part of a scene to its labelled cells."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from tqdm import tqdm

from ...data.classes import NO_CELL, Classes
from ...data.fields.scenes import Box, Scene, open_scene
from ...data.reading.images import InMemory
from ...data.samples import Samples
from ...errors import CytolabError
from ...models.batching import side_by_side
from ..classifier import Classifier
from .locating import LearntLocator, locator_for


class Screener:
    """`finder` is another run, whose finder is to be used."""

    def __init__(self, classifier: Classifier, finder: str | None = None) -> None:
        if classifier.crops is None:
            raise CytolabError("this model was trained on a table, and cannot read fields; train one on images")
        if any(measurer.masks == "given" for measurer in classifier.measurers):
            raise CytolabError("this model needs given masks, which fields lack; train one with features.masks=auto")
        own = classifier.screening or {}
        self.locator = locator_for(classifier.crops, own.get("finder"), finder, classifier.device)
        self.rule: Mapping[str, Any] | None = own if "weights" in own and not finder else None
        """How the classifier and its own finder judge a find together."""
        self.classifier, self.classes = classifier, classifier.classes
        if self.rule:
            self.classifier = classifier.changed(
                scale=own["weights"][0], bias=[-value for value in own["shift"]], threshold=own["threshold"]
            )
        elif isinstance(self.locator, LearntLocator):  # nothing will reject its wrong finds
            self.locator.least = self.locator.finder.fields["sure"]
        for member in classifier.members:
            member.hastened(classifier.device)  # once, and not in each thread

    def candidates(self, scene: Scene, tile: Box, scale: float) -> pd.DataFrame:
        """Also those that `kept` rejects. `x`, `y` and `outline` (as JSON) are in the file's pixels."""
        finds, crops = self.locator.cells(scene, tile, scale)
        cells = {f"cell {number}": InMemory(f"cell {number}", crop) for number, crop in enumerate(crops)}
        evidence: Any = 0.0
        if self.rule and crops:
            own, *others = self.rule["weights"]
            evidence = (
                np.tensordot(others, finder_votes(finds, self.classes), 1) + self.rule["bias"] + self.rule["shift"]
            )
            evidence = torch.tensor(evidence / own, dtype=torch.float32)
        table = self.classifier.score(Samples.of_files(cells), explain=True, evidence=evidence).drop(columns="image")
        finds = finds.assign(
            x=(finds["x"] / scale).round(1),
            y=(finds["y"] / scale).round(1),
            outline=[json.dumps((own / scale).round(1).tolist()) for own in finds["outline"]],
        )
        return pd.concat([finds, table], axis=1)

    def cells(self, scene: Scene, tile: Box, scale: float) -> pd.DataFrame:
        table = self.candidates(scene, tile, scale).drop(columns=["is_cell", "is_abnormal"], errors="ignore")
        return kept(table, self.classes, self.rule["keep"] if self.rule else 0.5)

    def in_marked_areas(self, marks: pd.DataFrame, rejecting: bool = True) -> pd.DataFrame:
        """The cells of the fields, or the parts of slides, that hold these marks; with `field` and `area`."""
        search = self.cells if rejecting else self.candidates

        def in_field(own: pd.DataFrame) -> Iterator[pd.DataFrame]:
            scene, scale = open_scene(own["source"].iloc[0]), own["scale"].iloc[0]
            for area, inside in own.groupby("area"):
                cells = self.locator.joined((search(scene, tile, scale) for tile in self.locator.tiles(area)), scale)
                yield cells.assign(field=own["field"].iloc[0], area=inside["area_digest"].iloc[0])

        fields = [own for _, own in marks.groupby("field")]
        found = side_by_side(lambda own: pd.concat(in_field(own)), fields)
        tables = list(tqdm(found, "Fields", len(fields), leave=False, delay=2, disable=None))
        return pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)


def finder_votes(finds: pd.DataFrame, classes: Classes) -> np.ndarray:
    """2 × finds × classes: what each of the finder's maps says, as logits."""
    is_cell = np.array(classes.names) != NO_CELL
    sides = np.stack([is_cell, is_cell & ~np.array(classes.is_normal) & classes.screens])
    return finds[["is_cell", "is_abnormal"]].to_numpy(float).T[:, :, None] * sides[:, None]


def kept(table: pd.DataFrame, classes: Classes, least: float) -> pd.DataFrame:
    """The finds that are flagged, or are cells with at least the chance `least`, each called by a real class."""
    if NO_CELL not in classes.names:
        return table
    others = [name for name in (classes.normal if classes.screens else classes.names) if name != NO_CELL]
    flagged = table["flagged"].astype(bool) if classes.screens else False
    table = table[flagged | (~(table[f"p_{NO_CELL}"] > 1 - least) & bool(others))].copy()
    if (rejected := table["predicted"] == NO_CELL).any():
        others = others or classes.names[:-1]
        table.loc[rejected, "predicted"] = np.array(others)[
            table.loc[rejected, [f"p_{name}" for name in others]].to_numpy(float).argmax(axis=1)
        ]
    return table
