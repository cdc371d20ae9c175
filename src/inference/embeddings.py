"""A frozen backbone's embeddings as inputs. They are cached, so that heads and sweeps take seconds."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from ..data.samples import Samples
from ..features.cache import RowCache
from ..models.image_network import ImageNetwork
from ..models.saving import digest
from ..storage import cache_folder
from .inputs import Encoded, GraphInput, Inputs, Pixels
from .running import run_in_batches

_SAVE_EVERY = 512


class Embeddings(Inputs):
    """One embedding for each framing, side by side."""

    def __init__(self, framings: list[Pixels], network: ImageNetwork) -> None:
        self.settings = {"framings": framings, "network": network}
        self.framings, self.network = framings, network
        self.names = [f"embedding {index}" for index in range(network.width * len(framings))]
        self.caches = False
        """Only training sets it: new images come once, and should leave nothing behind."""

    @classmethod
    def pretrained(cls, framings: list[Pixels], backbone: str, **settings: Any) -> "Embeddings":
        embeddings = cls(framings, ImageNetwork(backbone, 0, framings[0].frame.size, **settings))
        embeddings.caches = True
        return embeddings

    def encode(self, samples: Samples, device: torch.device) -> Encoded:
        if not len(samples):
            return Encoded.whole(np.empty((0, len(self.names)), np.float32))
        embed = self._embed_with_cache if self.caches else self._embed
        return Encoded.whole(np.hstack([embed(samples, pixels, device) for pixels in self.framings]))

    def graph_inputs(self) -> list[GraphInput]:
        inputs = [graph_input for pixels in self.framings for graph_input in pixels.graph_inputs()]
        return [GraphInput(own.name, own.example, own.recipe, self.network) for own in inputs]

    @cached_property
    def _network_digest(self) -> str:
        return digest(self.network)

    def _embed(self, samples: Samples, pixels: Pixels, device: torch.device) -> np.ndarray:
        return run_in_batches(self.network, pixels.encode(samples, device).values, device)

    def _embed_with_cache(self, samples: Samples, pixels: Pixels, device: torch.device) -> np.ndarray:
        cache = RowCache(cache_folder() / "embeddings" / f"{self._network_digest}-{digest(pixels)}")
        known, keys = cache.read(), samples.table["digest"]
        new = samples.take([key not in known for key in keys])
        for start in tqdm(range(0, len(new), _SAVE_EVERY), "Embedding cells", leave=False, delay=2, disable=None):
            some = new.take(slice(start, start + _SAVE_EVERY))
            rows = {
                key: (row, "") for key, row in zip(some.table["digest"], self._embed(some, pixels, device), strict=True)
            }
            cache.add(rows)
            known |= rows
        return np.stack([known[key][0] for key in keys])
