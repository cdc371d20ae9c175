"""A frozen backbone's embeddings as inputs. They are cached, so that heads and sweeps take seconds."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from ..data.feeding.inputs import Encoded, GraphInput, Inputs, Pixels
from ..data.samples import Samples
from ..models.batching import run_in_batches
from ..models.resnet.backbones import patch_side
from ..models.resnet.network import ImageNetwork
from ..models.saving import digest
from ..storage import cache_folder
from .cache import RowCache

_SAVE_EVERY = 512


class Embeddings(Inputs):
    def __init__(self, pixels: Pixels, network: ImageNetwork) -> None:
        self.settings = {"pixels": pixels, "network": network}
        self.pixels, self.network = pixels, network
        self.names = [f"embedding {index}" for index in range(network.width)]
        self.cache: RowCache | None = None
        """Only training has one: new images come once, and should leave nothing behind."""

    @classmethod
    def for_training(cls, train: Samples, settings: Mapping[str, Any], *_: Any) -> Embeddings:
        from ..config import build  # prediction does without Hydra

        own = settings["embeddings"]
        backbone, weights = copy.deepcopy(build(own["backbone"])), own["weights"] or True
        pixels = Pixels.for_training(train, settings, own["size"], patch_side(backbone))
        reading = {name: own[name] for name in ("views", "readout", "depth")}
        network = ImageNetwork(
            backbone, 0, pixels.frame.size, arguments=own["backbone_arguments"], weights=weights, **reading
        )
        embeddings = cls(pixels, network)
        embeddings.cache = RowCache(cache_folder() / "embeddings" / f"{digest(embeddings.network)}-{digest(pixels)}")
        return embeddings

    def encode(self, samples: Samples, device: torch.device) -> Encoded:
        if not len(samples):
            return Encoded.whole(np.empty((0, len(self.names)), np.float32))
        if self.cache is None:
            return Encoded.whole(self._embed(samples, device))
        known, keys = self.cache.read(), samples.table["digest"]
        new = samples.take([key not in known for key in keys])
        for start in tqdm(range(0, len(new), _SAVE_EVERY), "Embedding cells", leave=False, delay=2, disable=None):
            some = new.take(slice(start, start + _SAVE_EVERY))
            rows = {key: (row, "") for key, row in zip(some.table["digest"], self._embed(some, device), strict=True)}
            self.cache.add(rows)
            known |= rows
        return Encoded.whole(np.stack([known[key][0] for key in keys]))

    def graph_input(self) -> GraphInput:
        return replace(self.pixels.graph_input(), module=self.network)

    def _embed(self, samples: Samples, device: torch.device) -> np.ndarray:
        return run_in_batches(self.network, self.pixels.encode(samples, device).values, device)
