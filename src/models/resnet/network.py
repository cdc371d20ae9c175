"""A timm backbone with a head, from framed uint8 images to logits."""

from typing import Any

import torch
from torch import Tensor, nn

from ...errors import CytolabError
from ..task import Network
from . import backbones
from .readout import CellReadout, check_readout
from .winograd import use_winograd

VIEWS = (1, 2, 4, 8)


class ImageNetwork(Network):
    """Takes N×size×size×3 uint8. In eval mode it averages over `views` flips and quarter turns.

    With no classes it gives the backbone's embedding. `rules` makes the head an ANFIS of that many rules.
    `readout` is the backbone's own pooling, or a `CellReadout` of the first `depth` of it.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        backbone: str,
        n_classes: int,
        size: int,
        views: int = 1,
        rules: int | None = None,
        arguments: dict[str, Any] | None = None,
        weights: bool | str = False,
        readout: str = "backbone",
        depth: float = 1.0,
    ) -> None:
        super().__init__()
        if views not in VIEWS:
            raise CytolabError(f"views is {views}; set it to 1, 2, 4 or 8")
        check_readout(readout, depth)
        architecture, own_arguments = backbones.resolve(backbone)
        arguments = own_arguments | (arguments or {})
        self.settings = {
            "backbone": architecture,
            "n_classes": n_classes,
            "size": size,
            "views": views,
            "rules": rules,
            "arguments": arguments,
            "readout": readout,
            "depth": depth,
        }
        self.views = views
        self.backbone: Any = backbones.create(backbone, size, arguments, weights)
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(self.backbone.pretrained_cfg[name]).view(-1, 1, 1))
        self.width: int = getattr(self.backbone, "head_hidden_size", None) or self.backbone.num_features
        self.readout = None
        if readout == "cell" and hasattr(self.backbone, "prune_intermediate_layers"):  # nearly all of timm's have it
            self.readout = CellReadout(self.backbone, size, depth)
            self.width = self.readout.width
        elif depth < 1:
            raise CytolabError(f"timm cannot give the stages of {backbone}, so it cannot be cut short; set depth to 1")
        self.head = _head(self.width, n_classes, rules)
        if self.readout and n_classes:  # the stages' values differ widely in scale
            self.head = nn.Sequential(nn.BatchNorm1d(self.width, affine=False), self.head)
        self.frozen: list[nn.Module] = []
        use_winograd(self.backbone)
        self.to(memory_format=torch.channels_last)

    def freeze(self, stages: int) -> None:
        """Edges and colours are the same for cells as for photographs, and their layers are the slowest to train."""
        self.frozen = backbones.freeze(self.backbone, stages)

    def train(self, mode: bool = True) -> ImageNetwork:
        super().train(mode)
        for module in self.frozen:
            module.eval()
        return self

    def normalise(self, images: Tensor) -> Tensor:
        return (images.permute(0, 3, 1, 2).float() - self.mean) / self.std

    def one_view(self, images: Tensor) -> Tensor:
        return self.of_normalised(self.normalise(images))

    def of_normalised(self, images: Tensor) -> Tensor:
        return self.head(self.readout(self.backbone, images) if self.readout else self.backbone(images))

    def forward(self, images: Tensor) -> Tensor:
        if self.training:
            return self.one_view(images)
        views = torch.cat([_view(images, index) for index in range(self.views)])
        return self.one_view(views).unflatten(0, (self.views, -1)).mean(0)

    def evidence(self, images: Tensor, classes: Tensor) -> Tensor:
        """Grad-CAM: where each image speaks for its class, as N×size×size in [0, 1]."""
        # The last stage sees a small image as 3×3 places, which is too coarse to point at anything.
        kept = list(self.backbone.feature_info)[: self.readout.stages[-1] + 1 if self.readout else None]
        stages = [stage["module"] for stage in kept if images.shape[1] >= 6 * stage["reduction"]]
        seen: list[Tensor] = []
        stage = self.backbone.get_submodule(stages[-1] if stages else kept[0]["module"])
        with stage.register_forward_hook(lambda module, inputs, output: seen.append(output)), torch.enable_grad():
            logits = self.of_normalised(self.normalise(images).requires_grad_())
            (slopes,) = torch.autograd.grad(logits.gather(1, classes[:, None]).sum(), seen[-1])
        maps = seen[-1].detach()
        if maps.ndim == 3:  # a transformer's tokens; its head may read the class token alone
            tokens = maps[:, getattr(self.backbone, "num_prefix_tokens", 0) :]
            heat = (tokens * slopes.sum(1, keepdim=True)).sum(2).unflatten(1, (round(tokens.shape[1] ** 0.5), -1))
        elif getattr(self.backbone, "output_fmt", "NCHW") == "NHWC":
            heat = (maps * slopes.mean((1, 2), keepdim=True)).sum(3)
        else:
            heat = (maps * slopes.mean((2, 3), keepdim=True)).sum(1)
        heat = nn.functional.interpolate(heat.relu()[:, None], images.shape[1:3], mode="bilinear")[:, 0]
        return heat / heat.amax((1, 2), keepdim=True).clamp(min=1e-12)


def _head(width: int, n_classes: int, rules: int | None) -> nn.Module:
    if not n_classes:
        return nn.Identity()
    if rules:
        from ..anfis.network import anfis_head

        return anfis_head(width, n_classes, rules)
    head = nn.Linear(width, n_classes)
    # A start at zero favours no class, so their order cannot matter, and does not shake the pretrained weights.
    nn.init.zeros_(head.weight)
    nn.init.zeros_(head.bias)
    return head


def _view(images: Tensor, index: int) -> Tensor:
    images = images.flip(1, 2) if index & 1 else images
    images = images.transpose(1, 2) if index & 2 else images
    return images.flip(2) if index & 4 else images
