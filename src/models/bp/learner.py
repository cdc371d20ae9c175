"""The BP network's settings, and the start of its training."""

from dataclasses import dataclass

from torch import nn

from ...defaults import defaults
from ..checks import require, require_count, require_number
from ..network import seeded
from ..tabular.learner import IterativeLearner, TrainingRows
from ..tabular.learning_rule import LearningRule
from .learning_rules import AveragedAdam, SteepestDescent
from .network import BPNetwork

_BP = defaults("model/bp_mlp")


@dataclass(frozen=True, kw_only=True)
class BPLearner(IterativeLearner[BPNetwork]):
    """conf/model/bp_mlp.yaml describes the settings."""

    hidden: int = _BP["hidden"]
    activation: str = _BP["activation"]
    epochs: int = _BP["epochs"]
    patience: int | None = _BP["patience"]
    lr: float = _BP["lr"]
    weight_decay: float = _BP["weight_decay"]
    noise: float = _BP["noise"]
    batch_size: int | None = None
    compress: bool = _BP["compress"]
    paper: bool = _BP["paper"]
    threshold_lr: float = _BP["threshold_lr"]
    error_limit: float = _BP["error_limit"]
    bits: int | None = None

    def __post_init__(self) -> None:
        require_count("hidden", self.hidden)
        require_count("epochs", self.epochs)
        for name in ("patience", "batch_size", "bits"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        require_number("lr", self.lr)
        for name in ("weight_decay", "noise", "threshold_lr", "error_limit"):
            require_number(name, getattr(self, name), zero=True)

    def start(self, data: TrainingRows) -> LearningRule:
        scaler, train, _ = data.scaled(compress=self.compress and not self.paper, unit_range=self.paper)
        with seeded(data.seed):
            network = self._network(data)
        network.scaler = scaler
        return (SteepestDescent if self.paper else AveragedAdam)(network, train, data.seed, self)

    def _network(self, data: TrainingRows) -> BPNetwork:
        if not self.paper:
            return BPNetwork(data.input_names, data.classes, self.hidden, self.activation)
        needed = (len(data.classes) - 1).bit_length()
        require(needed <= (self.bits or needed) < 63, "bits", self.bits, f"{needed} or more, to number the classes")
        network = BPNetwork(data.input_names, data.classes, self.hidden, "sigmoid", self.bits or needed)
        for weights in network.parameters():
            nn.init.uniform_(weights, -1, 1)
        return network
