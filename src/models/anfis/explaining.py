"""An ANFIS as people read it: IF–THEN lines and membership plots, in the measurements' own units."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from .network import ANFISNetwork

_WORDS = ("very low", "low", "medium", "high", "very high")
_WORD_LIMITS = (-1.25, -0.4, 0.4, 1.25)  # standard deviations from the training mean
_MOST_CONDITIONS = 4
_MOST_PANELS = 24
_LEAST_PROBABILITY = 0.15


def _number(value: Tensor | float, digits: int = 3) -> str:
    return np.format_float_positional(float(value), digits, unique=False, fractional=False, trim="-")


class RuleBook:
    def __init__(self, network: ANFISNetwork) -> None:
        self.network, self.layer, self.scaler = network, network.layer, network.scaler
        self.names = network.input_names
        self.used = (self.layer.premises >= 0) & (self.scaler.gain > 0)
        # Training may push a centre beyond all data, even to a negative area; the term then peaks at the data's edge.
        self.centres = self.layer.centres.detach().clamp(*network.span)
        self.raw_centres = self.scaler.inverse(self.centres)
        terms = self.layer.premises.clamp(min=0)
        self.prototypes = self.centres.gather(0, terms) * self.used
        widths = self.layer.log_widths.detach().exp().gather(0, terms)
        # A condition tells much where the rule lies far from the others, measured in its own width.
        self.telling = (self.prototypes - self.prototypes.mean(0)).abs() / widths

    @torch.no_grad()
    def lines(self, full: bool) -> list[str]:
        conclusion = self._equations if full else self._verdict
        return [
            f"Rule {rule + 1}: IF {self._conditions(rule, full)} THEN {conclusion(rule)}"
            for rule in range(len(self.prototypes))
        ]

    @torch.no_grad()
    def deciding(self, rows: Tensor) -> list[str]:
        lines = []
        for chunk in rows.to(self.centres.device).split(1024):
            shares, rules = self.layer.shares(self.scaler(chunk)).sort(dim=1, descending=True, stable=True)
            counts = (shares.cumsum(1) < 0.9).sum(1) + 1
            most = int(counts.max()) if len(chunk) else 0
            for parts, places, count in zip(
                shares[:, :most].tolist(), rules[:, :most].tolist(), counts.tolist(), strict=True
            ):
                lines.append(", ".join(f"rule {places[at] + 1} ({parts[at]:.0%})" for at in range(count)))
        return lines

    @torch.no_grad()
    def figure(self) -> Figure:
        """The terms of each input over its training range; of many inputs, those that best tell the rules apart."""
        from matplotlib.figure import Figure

        inputs = self.used.any(0).nonzero()[:, 0]
        shown = inputs[self.telling.amax(0)[inputs].argsort(descending=True)[:_MOST_PANELS]].sort().values.tolist()
        low, high = self.network.span
        grid = low + (high - low) * torch.linspace(0, 1, 200, device=low.device)[:, None]
        curves, raw = self.layer.log_memberships(grid).exp().cpu(), self.scaler.inverse(grid).cpu()
        columns = max(1, min(4, len(shown)))
        rows = max(1, -(-len(shown) // columns))
        figure = Figure(figsize=(3 * columns, 1.9 * rows + 0.7))
        height = figure.get_figheight()
        figure.subplots_adjust(0.22 / columns, 0.55 / height, 0.98, 1 - 0.55 / height, wspace=0.2, hspace=0.55)
        own_terms = self.network.term_names is None
        for place, column in enumerate(shown):
            axes = figure.add_subplot(rows, columns, place + 1, ylim=(0, 1.05))
            for term in self.layer.premises[self.used[:, column], column].unique().tolist():
                label = f"rule {term + 1}" if own_terms else self._word(term, column)
                axes.plot(raw[:, column], curves[:, term, column], label=label.replace("$", r"\$"))
            axes.set_xlabel(self.names[column], parse_math=False)
            axes.set_ylabel("" if place % columns else "membership")
            axes.locator_params(nbins=4)
            if not own_terms:
                axes.legend(fontsize="small")
            elif not place:
                figure.legend(loc="upper center", ncols=8, frameon=False)
        return figure

    def _word(self, term: int, column: int) -> str:
        if self.network.term_names:
            return self.network.term_names[column][term]
        return _WORDS[np.searchsorted(_WORD_LIMITS, float(self.centres[term, column]))]

    def _conditions(self, rule: int, full: bool) -> str:
        columns = self.used[rule].nonzero()[:, 0]
        hidden = 0 if full or self.network.term_names else max(0, len(columns) - _MOST_CONDITIONS)
        if hidden:
            columns = columns[self.telling[rule, columns].argsort(descending=True)[:_MOST_CONDITIONS]]
        parts = []
        for column in columns.tolist():
            term = int(self.layer.premises[rule, column])
            about = _number(self.raw_centres[term, column])
            parts.append(f"{self.names[column]} is {self._word(term, column)} (about {about})")
        return " AND ".join(parts + [f"{hidden} weaker condition{'s' * (hidden > 1)}"] * (hidden > 0)) or "anything"

    def _verdict(self, rule: int) -> str:
        """What the rule concludes at its centre, and the input that most turns it towards the runner-up."""
        classes = self.network.classes
        outputs = self.layer.rule_outputs(self.prototypes[rule, None])[0, rule]
        probabilities, order = outputs.softmax(0).sort(descending=True, stable=True)
        likely = max(1, int((probabilities >= _LEAST_PROBABILITY).sum()))
        text = " or ".join(f"{classes[order[at]]} ({probabilities[at]:.0%})" for at in range(likely))
        if not self.layer.order:
            return text
        leaning = self.layer.consequents[rule, :-1, order[1]] - self.layer.consequents[rule, :-1, order[0]]
        strongest = (leaning.abs() * (self.scaler.gain > 0)).argsort(descending=True)[:2].tolist()
        causes = " or ".join(f"{'higher' if leaning[at] > 0 else 'lower'} {self.names[at]}" for at in strongest)
        return f"{text}, turning to {classes[order[1]]} with {causes}"

    def _equations(self, rule: int) -> str:
        consequents = self.layer.consequents[rule].double()
        constants, factors = consequents[-1], consequents[:-1]
        if self.layer.order:
            factors = factors * self.scaler.gain[:, None]
            constants = constants - self.scaler.offset.double() @ factors
        variables = [
            f"asinh({name} / {_number(knee, 6)})" if knee else name
            for name, knee in zip(self.names, self.scaler.knee.tolist(), strict=True)
        ]
        equations = []
        for output, constant, column in zip(self.network.classes, constants, factors.T.tolist(), strict=True):
            parts = [
                f" {'-' if factor < 0 else '+'} {_number(abs(factor), 6)} * {variables[at]}"
                for at, factor in enumerate(column)
                if factor
            ]
            equations.append(f"{output} = {_number(constant, 6)}{''.join(parts)}")
        return "; ".join(equations)
