"""Grad-CAM (Selvaraju et al. 2017) for any backbone: the layer is chosen by the shapes that pass through it."""

import math
from collections.abc import Callable
from contextlib import ExitStack

import torch
from torch import Tensor, nn

# The last stage sees a small image as 3×3 places, which is too coarse to point at anything.
_BEST_SIDE = 8
_MOST_CLASS_TOKENS = 8  # with registers


def grad_cam(backbone: nn.Module, score: Callable[[Tensor], Tensor], images: Tensor) -> Tensor | None:
    """Where each normalised image raises its score, as N×H×W in [0, 1]. None if no layer has a grid of places."""
    seen: list[Tensor] = []

    def watch(module: nn.Module, inputs: tuple[object, ...], output: object) -> None:
        for value in (*inputs, output):
            if isinstance(value, Tensor) and value.grad_fn and _side(value) and len(value) == len(images):
                seen.append(value)

    with ExitStack() as hooks, torch.enable_grad():
        for module in backbone.modules():
            if not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(module.register_forward_hook(watch))
        total = score(images.clone().requires_grad_().clone()).sum()  # a backbone may change its input in place
    if not seen or not total.requires_grad:
        return None
    slopes = torch.autograd.grad(total, seen, allow_unused=True)
    used = [(maps.detach(), slope) for maps, slope in zip(seen, slopes, strict=True) if slope is not None]
    if not used:
        return None
    # A stage reports its input after its own layers have, so the last of a size lies between stages and on no branch.
    maps, slope = min(reversed(used), key=lambda pair: (not pair[1].any(), abs(math.log(_side(pair[0]) / _BEST_SIDE))))
    side = _side(maps)
    # The slopes of class tokens count, since a head may read nothing else.
    heat = (as_tokens(maps)[:, -(side**2) :] * as_tokens(slope).sum(1, keepdim=True)).sum(2).relu()
    heat = nn.functional.interpolate(heat.view(-1, 1, side, side), images.shape[2:], mode="bilinear")[:, 0]
    return heat / heat.amax((1, 2), keepdim=True).clamp(min=1e-12)


def as_tokens(values: Tensor) -> Tensor:
    """N×places×channels, from tokens or from square maps with their channels first or last."""
    if values.ndim == 3:
        return values
    return values.flatten(1, 2) if values.shape[1] == values.shape[2] != values.shape[3] else values.flatten(2).mT


def _side(values: Tensor) -> int:
    """Of the square grid on which the values lie; 0 for a picture, and for what is no grid."""
    if values.ndim != 3 and not (values.ndim == 4 and values.shape[2] in (values.shape[1], values.shape[3])):
        return 0
    _, places, channels = as_tokens(values.detach()).shape
    side = math.isqrt(places)
    return side if side > 1 and channels > 3 and places - side**2 <= _MOST_CLASS_TOKENS else 0
