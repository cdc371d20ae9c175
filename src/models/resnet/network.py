"""A backbone with a head, from framed images to logits."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from ...errors import CytolabError
from ..network import Network
from . import backbones
from .grad_cam import as_tokens, grad_cam
from .own_backbone import Replay, check_saveable, evaluating, to_graph
from .readout import CellReadout, check_readout

VIEWS = (1, 2, 4, 8)


class ImageNetwork(Network):
    """Takes N×size×size×3 uint8, or normalised N×3×size×size floats. In eval mode it averages over `views` turns.

    `backbone` is a timm name, or a module from normalised images to vectors, maps or tokens, or such a module's saved
    graph. With no classes it gives the backbone's embedding. `rules` makes the head an ANFIS of that many rules.
    `readout` is the backbone's own pooling, or a `CellReadout` of the first `depth` of it.
    """

    mean: Tensor
    std: Tensor
    precision = torch.float32

    def __init__(
        self,
        backbone: str | nn.Module | dict[str, Any],
        n_classes: int,
        size: int,
        views: int = 1,
        rules: int | None = None,
        arguments: dict[str, Any] | None = None,
        weights: backbones.Weights = False,
        readout: str = "backbone",
        depth: float = 1.0,
    ) -> None:
        super().__init__()
        if views not in VIEWS:
            raise CytolabError(f"views is {views}; set it to 1, 2, 4 or 8")
        check_readout(readout, depth)
        self.size, self.views, self.from_timm = size, views, isinstance(backbone, str)
        self.backbone: Any
        saved: Any = backbone  # for a module None, since its graph is made when it is saved
        if isinstance(backbone, str):
            saved, own_arguments = backbones.resolve(backbone)
            arguments = own_arguments | (arguments or {})
            self.backbone = backbones.create(backbone, size, arguments, weights).to(memory_format=torch.channels_last)
        elif isinstance(backbone, dict) and "steps" in backbone:
            self.backbone = backbone = Replay(backbone)
        elif isinstance(backbone, nn.Module) and not arguments:
            saved, self.backbone = None, backbone.cpu()
        else:
            raise CytolabError("set backbone to a timm name, or to an nn.Module with no backbone_arguments")
        self._settings = {
            "backbone": saved,
            "n_classes": n_classes,
            "views": views,
            "rules": rules,
            "arguments": arguments,
            "readout": readout,
            "depth": depth,
        }
        colours = getattr(self.backbone, "pretrained_cfg", {})
        for key, usual in (("mean", IMAGENET_DEFAULT_MEAN), ("std", IMAGENET_DEFAULT_STD)):
            self.register_buffer(key, 255 * torch.tensor(colours.get(key, usual)).view(-1, 1, 1))
        name, self.readout = backbones.name_of(backbone), None
        self.width = self._try_backbone(name)
        if readout == "cell" and self.from_timm and hasattr(self.backbone, "prune_intermediate_layers"):
            self.readout = CellReadout(self.backbone, size, depth)
            self.width = self.readout.width
        elif depth < 1:
            raise CytolabError(f"timm cannot give the stages of {name}, so it cannot be cut short; set depth to 1")
        backbones.fill(self.backbone, backbone, size, arguments or {}, weights)
        if saved is None:
            check_saveable(self.backbone, size)
        self.head = _head(self.width, n_classes, rules)
        if self.readout and n_classes:  # the stages' values differ widely in scale
            self.head = nn.Sequential(nn.BatchNorm1d(self.width, affine=False), self.head)
        self.frozen: list[nn.Module] = []

    @property
    def settings(self) -> dict[str, Any]:  # type: ignore[override]
        backbone = self._settings["backbone"] or to_graph(self.backbone, self.size)
        return self._settings | {"backbone": backbone, "size": self.size}

    def freeze(self, stages: int) -> None:
        """Edges and colours are the same for cells as for photographs, and their layers are the slowest to train."""
        self.frozen = backbones.freeze(self.backbone, stages if self.from_timm else 0)

    def train(self, mode: bool = True) -> ImageNetwork:
        super().train(mode)
        for module in self.frozen:
            module.eval()
        return self

    def normalise(self, images: Tensor) -> Tensor:
        floats = images.is_floating_point()
        if images.ndim != 4 or images.shape[1 if floats else 3] != 3:
            given = f"{list(images.shape)} of {images.dtype}"
            raise CytolabError(f"the images are {given}; give N×H×W×3 uint8, or normalised N×3×H×W floats")
        return images if floats else (images.permute(0, 3, 1, 2).float() - self.mean) / self.std

    def one_view(self, images: Tensor) -> Tensor:
        return self.head(self._vectors(self.normalise(images)))

    def forward(self, images: Tensor) -> Tensor:
        return self.one_view(images) if self.training else self._over_views(self.one_view, images)

    def embed(self, images: Tensor) -> Tensor:
        """The vector that the head reads, averaged over the views."""
        return self._over_views(self._vectors, images)

    def look(self, inputs: Tensor, view: int = 0) -> tuple[Tensor, Tensor]:
        images = _view(self.normalise(inputs), view).to(self.precision, memory_format=torch.channels_last)
        vectors = self._vectors(images).float()
        return self.head(vectors), vectors

    def hastened(self, precision: torch.dtype) -> ImageNetwork:
        if not self.from_timm:  # a user's module may hold constants that cannot be cast
            return self
        quick = copy.deepcopy(self).eval()
        backbones.fold_batch_norms(quick.backbone)
        quick.backbone.to(precision)
        quick.precision = precision
        return quick

    def with_head(self, weights: Tensor, constants: Tensor) -> ImageNetwork:
        """A copy that shares the backbone, and whose logits are this linear function of `embed`."""
        other, linear = copy.copy(self), nn.Linear(*weights.shape[::-1])
        linear.load_state_dict({"weight": weights, "bias": constants})
        other._modules = dict(self._modules)
        other.head = nn.Sequential(nn.BatchNorm1d(self.width, affine=False), linear) if self.readout else linear
        other._settings = self._settings | {"n_classes": len(weights), "rules": None}
        return other.eval()

    def evidence(self, images: Tensor, classes: Tensor) -> Tensor | None:
        """Grad-CAM: where each image speaks for its class, as N×size×size in [0, 1]. None if there is no map."""
        return grad_cam(
            self.backbone, lambda own: self.one_view(own).gather(1, classes[:, None]), self.normalise(images)
        )

    def _over_views(self, answer: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        images = self.normalise(images)
        views = torch.cat([_view(images, index) for index in range(self.views)])
        return answer(views).unflatten(0, (self.views, -1)).mean(0)

    def _vectors(self, images: Tensor) -> Tensor:
        if self.readout:
            return self.readout(self.backbone, images)
        # A user's module may call `view`, which fails with the channels last.
        values = self.backbone(images if self.from_timm else images.contiguous())
        return values if values.ndim == 2 else as_tokens(values).mean(1)

    def _try_backbone(self, name: str) -> int:
        """The width of its vectors."""
        try:
            with evaluating(self.backbone):
                values = self.backbone(torch.zeros(1, 3, self.size, self.size))
        except Exception as error:  # from timm's code or the user's
            cause = backbones.first_line(error)
            raise CytolabError(f"{name} fails on {self.size}-pixel images ({cause}); set size to suit it") from error
        if not isinstance(values, Tensor) or values.ndim not in (2, 3, 4) or len(values) != 1:
            given = f"{list(values.shape)} for one image" if torch.is_tensor(values) else f"a {type(values).__name__}"
            raise CytolabError(f"{name} gives {given}; make it give one tensor: N×D, N×tokens×D or N×D×H×W")
        return (values if values.ndim == 2 else as_tokens(values)).shape[-1]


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
    images = images.flip(2, 3) if index & 1 else images
    images = images.transpose(2, 3) if index & 2 else images
    return images.flip(3) if index & 4 else images
