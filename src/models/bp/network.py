"""The back-propagation network of Zhang, Gao and Li (2010), and its modern form."""

from typing import Any

import torch
from torch import Tensor, nn

from ..checks import require
from ..tabular.scaling import ScaledNetwork

ACTIVATIONS = {"gelu": nn.GELU, "relu": nn.ReLU, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh}
_CODE_SHARPNESS = 4.0  # a code that differs in one bit is then about 50 times less likely


def binary_codes(classes: int, bits: int) -> Tensor:
    """Row k is the number k in binary, the highest bit first."""
    return (torch.arange(classes)[:, None] >> torch.arange(bits - 1, -1, -1) & 1).float()


class BPNetwork(ScaledNetwork):
    """One hidden layer. It has a logit for each class or, given `bits`, the paper's sigmoid outputs.

    Those spell the class's number in binary; their logits fall with the squared distance from each class's code, so
    an output that spells no class goes to the nearest that does.
    """

    codes: Tensor | None

    def __init__(
        self, input_names: list[str], classes: list[Any], hidden: int, activation: str = "tanh", bits: int | None = None
    ) -> None:
        super().__init__(input_names, classes, hidden=hidden, activation=activation, bits=bits)
        require(activation in ACTIVATIONS, "activation", activation, f"one of {', '.join(ACTIVATIONS)}")
        self.layers = nn.Sequential(
            nn.Linear(len(input_names), hidden), ACTIVATIONS[activation](), nn.Linear(hidden, bits or len(classes))
        )
        if bits:
            self.layers.append(nn.Sigmoid())
        self.register_buffer("codes", binary_codes(len(classes), bits) if bits else None)

    def of_scaled(self, scaled: Tensor) -> Tensor:
        outputs = self.layers(scaled)
        if self.codes is None:
            return outputs
        return -_CODE_SHARPNESS * (outputs[:, None] - self.codes).square().sum(2)
