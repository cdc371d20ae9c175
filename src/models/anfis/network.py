"""The adaptive neuro-fuzzy inference system (Jang 1993): a differentiable layer, and the models built on it."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...storage import Saveable
from ..checks import require
from ..tabular.scaling import ScaledNetwork, checked_rows
from .explaining import RuleBook

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MEMBERSHIPS = ("gaussian", "bell")
ANY_TERM = -1
_LARGEST_LOG_POWER = 60.0  # its exponential can be summed over any number of inputs in float32


class ANFIS(nn.Module, Saveable):
    """A Sugeno system of order 0 or 1, from N×inputs to N×outputs.

    Each input has `terms` membership functions, the rows of `centres` (c), `log_widths` (log a) and `log_slopes`
    (log b). `premises[r, i]` is the term that rule r asks of input i, or ANY_TERM; at first rule r has term r of every
    input. `consequents[r]` holds the rule's coefficients, then its constant. With `fixed_slope`, b stays 1.
    """

    premises: Tensor

    def __init__(
        self,
        inputs: int,
        outputs: int,
        rules: int,
        order: int = 1,
        membership: str = "gaussian",
        terms: int | None = None,
        fixed_slope: bool = False,
    ) -> None:
        super().__init__()
        require(order in (0, 1), "order", order, "0 or 1")
        require(membership in MEMBERSHIPS, "membership", membership, " or ".join(MEMBERSHIPS))
        terms = terms or rules
        self.settings = {"inputs": inputs, "outputs": outputs, "rules": rules, "order": order}
        self.settings |= {"membership": membership, "terms": terms, "fixed_slope": fixed_slope}
        self.order, self.membership, self.fixed_slope = order, membership, fixed_slope
        self.centres = nn.Parameter(torch.randn(terms, inputs))
        # So wide that, on standardised inputs, every rule has a share and a gradient from the start.
        self.log_widths = nn.Parameter(torch.full((terms, inputs), math.log(4 * inputs) / 4))
        self.log_slopes = nn.Parameter(torch.zeros(terms, inputs), requires_grad=not fixed_slope)
        self.consequents = nn.Parameter(torch.randn(rules, order * inputs + 1, outputs) / (10 * inputs**0.5))
        self.register_buffer("premises", (torch.arange(rules) % terms)[:, None].repeat(1, inputs))

    def premise_parameters(self) -> list[nn.Parameter]:
        return [self.centres, self.log_widths, *([] if self.fixed_slope else [self.log_slopes])]

    def log_memberships(self, x: Tensor) -> Tensor:
        """N×terms×inputs."""
        squares = ((x[:, None] - self.centres) * (-self.log_widths).exp()).square()
        # The floor keeps the gradient finite at a term's very centre.
        log_power = (squares + 1e-20).log() * self.log_slopes.exp()
        if self.membership == "bell":
            return -functional.softplus(log_power)
        return -log_power.clamp(max=_LARGEST_LOG_POWER).exp()

    def log_firing(self, x: Tensor) -> Tensor:
        """N×rules. The product of memberships is a sum of logarithms, which cannot underflow."""
        if self.membership == "gaussian" and self.fixed_slope:
            # A quadratic form, so two matrix products stand in for the N×terms×inputs memberships.
            term = self.premises.clamp(min=0)
            precisions = (-2 * self.log_widths).exp().gather(0, term) * (self.premises != ANY_TERM)
            centres = self.centres.gather(0, term)
            pulls = precisions * centres
            return ((2 * pulls) @ x.T - precisions @ x.square().T - (pulls * centres).sum(1, keepdim=True)).T
        terms = torch.arange(len(self.centres), device=x.device)[:, None]
        asked = (self.premises[:, None] == terms).flatten(1)
        memberships = self.log_memberships(x).flatten(1)
        return (asked.to(memberships.dtype) @ memberships.T).T

    def shares(self, x: Tensor) -> Tensor:
        """N×rules normalised firing strengths."""
        # Half precision would lose the differences between sums of hundreds of terms.
        with torch.autocast(x.device.type, enabled=False):
            return self.log_firing(x.to(self.centres.dtype)).T.softmax(0).T

    def rule_outputs(self, x: Tensor) -> Tensor:
        """N×rules×outputs, or 1×rules×outputs at order 0."""
        outputs = self.consequents[:, -1, :, None]
        if self.order:
            coefficients = self.consequents[:, :-1].transpose(1, 2)
            outputs = (coefficients.flatten(0, 1) @ x.T).unflatten(0, coefficients.shape[:2]) + outputs
        return outputs.permute(2, 0, 1)

    def forward(self, x: Tensor) -> Tensor:
        # Rows are the last axis in memory throughout: over a handful of rules or outputs, torch does not vectorise.
        return (self.shares(x).T[:, None] * self.rule_outputs(x).permute(1, 2, 0)).sum(0).T

    @torch.no_grad()
    def map_outputs(self, matrix: Tensor, offset: Tensor) -> None:
        """Makes it give `outputs @ matrix + offset`, which the consequents can absorb because shares sum to 1."""
        self.consequents.copy_(self.consequents.to(matrix) @ matrix)
        self.consequents[:, -1] += offset.to(self.consequents)


def anfis_head(in_features: int, n_classes: int, rules: int = 4) -> nn.Module:
    """Stands in for the last linear layer of a network, and trains with it from a cold start."""
    return nn.Sequential(nn.LayerNorm(in_features, elementwise_affine=False), ANFIS(in_features, n_classes, rules))


class ANFISNetwork(ScaledNetwork):
    """An ANFIS on raw measurements, which can explain itself. `term_names` lists each input's terms, if named."""

    span: Tensor
    """The range of each scaled input in training."""

    def __init__(
        self, input_names: list[str], classes: list[Any], layer: ANFIS, term_names: list[list[str]] | None = None
    ) -> None:
        super().__init__(input_names, classes, layer=layer, term_names=term_names)
        self.layer, self.term_names = layer, term_names
        self.register_buffer("span", torch.tensor([[-2.0], [2.0]]).repeat(1, len(input_names)))

    def of_scaled(self, scaled: Tensor) -> Tensor:
        return self.layer(scaled)

    def rules_text(self, full: bool = False) -> list[str]:
        """A line for each rule. `full` gives every condition, and the consequents as equations."""
        return RuleBook(self).lines(full)

    def deciding_rules(self, rows: Any) -> list[str]:
        """For each row, the rules that hold nine tenths of its firing strength, with their shares."""
        return RuleBook(self).deciding(checked_rows(rows, self.input_names))

    def membership_figure(self) -> Figure:
        return RuleBook(self).figure()


class ANFISRegressor(ANFISNetwork):
    """Its outputs are values, and `classes` are their names."""

    def predict(self, X: Any) -> np.ndarray:
        return self._outputs(X).squeeze(1).numpy()

    def rules_text(self, full: bool = True) -> list[str]:
        return super().rules_text(True)
