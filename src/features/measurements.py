"""Measurements of images, as a network's inputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ..data.feeding.inputs import Columns, Encoded, GraphInput, Inputs, feature_input
from ..data.samples import Samples
from ..errors import CytolabError
from ..segmentation.cells.outliner import CellOutliner
from ..segmentation.cells.trained import TrainedOutliner, load_outliner
from .measuring import Measurer


class Measurements(Inputs):
    """The measurer remembers where its masks came from, so use meets the kind of mask that training did."""

    def __init__(self, measurer: Measurer) -> None:
        self.settings = {"measurer": measurer}
        self.measurer = measurer
        named = zip(measurer.names, measurer.units, strict=True)
        self.names = [f"{name} ({unit})" if unit else name for name, unit in named]

    @classmethod
    def for_training(cls, train: Samples, settings: Mapping[str, Any], *_: Any) -> Inputs:
        if train.values is not None:
            return Columns(train.columns)
        own = settings["features"]
        if own["masks"] == "given" and (bare := train.table["mask"].isna()).any():
            raise CytolabError(f"{train.table['path'][bare.idxmax()]} has no mask; add it, or set features.masks=auto")
        run = own["segmenter"]
        outliner = load_outliner(run, "features.segmenter") if run else CellOutliner(own["stain"])
        return cls(Measurer(own["set"], own["masks"], outliner, own["pixel_size"]))

    def encode(self, samples: Samples, device: torch.device) -> Encoded:
        if isinstance(self.measurer.segmenter, TrainedOutliner):
            self.measurer.segmenter.to(device)
        values, problems = self.measurer.measure(samples.table["path"].tolist(), samples.table["mask"].tolist())
        reasons = np.array(problems, object)
        return Encoded(values[reasons == ""], reasons)

    def graph_input(self) -> GraphInput:
        return feature_input(list(self.measurer.names), "cytolab features run=RUN input=IMAGES output=CSV")
