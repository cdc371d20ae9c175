"""How a backbone's maps become one vector an image."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ..checks import require

_STAGES_READ = (0.5, 0.75, 1.0)  # as shares of the depth that is kept
_CENTRE_SPREAD = 0.17  # of the image's side


class CellReadout:
    """Reads three stages, each over the whole image and around its centre.

    Chromatin and granules are textures, which a pretrained backbone's middle describes better than its end. And a crop
    is labelled for the cell in its centre, whatever its neighbours are.
    """

    def __init__(self, backbone: Any, size: int, depth: float) -> None:
        """Removes the layers of `backbone` that lie beyond `depth`."""
        with torch.no_grad():
            maps = backbone.eval().forward_intermediates(torch.zeros(1, 3, size, size), intermediates_only=True)
        kept = max(1, round(depth * len(maps)))
        self.stages = sorted({math.ceil(share * kept) - 1 for share in _STAGES_READ})
        self.width = 2 * sum(maps[stage].shape[1] for stage in self.stages)
        backbone.train().prune_intermediate_layers(self.stages, prune_norm=True)

    def __call__(self, backbone: Any, images: Tensor) -> Tensor:
        maps = backbone.forward_intermediates(images, self.stages, stop_early=True, intermediates_only=True)
        return torch.cat([_pool(stage) for stage in maps], 1)


def check_readout(readout: str, depth: float) -> None:
    require(readout in ("cell", "backbone"), "readout", readout, "cell or backbone")
    fits = depth == 1 or (readout == "cell" and 0 < depth < 1)
    require(fits, "depth", depth, "1, or with readout=cell to a share between 0 and 1")


def _pool(maps: Tensor) -> Tensor:
    places = nn.functional.layer_norm(maps.flatten(2).transpose(1, 2).float(), maps.shape[1:2])
    rows, columns = (((torch.arange(side, device=maps.device) + 0.5) / side - 0.5) ** 2 for side in maps.shape[2:])
    centre = (-(rows[:, None] + columns) / (2 * _CENTRE_SPREAD**2)).flatten().softmax(0)
    return torch.cat([places.mean(1), centre @ places], 1)
