"""Lightning's trainer, set up once for every model."""

import logging
import signal
import sys
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import CytolabError
from ..hardware import fastest_precision, is_distributed

if TYPE_CHECKING:
    from lightning import LightningModule, Trainer

CHECKPOINTS = "checkpoints"
# Advice that does not fit: the loaders are chosen for the hardware, and these runs resume in mid-epoch exactly.
_NEEDLESS_WARNINGS = (
    "does not have many workers|smaller than the logging interval|in eval mode at the start|resuming from a checkpoint"
    "|sync_dist=True|LeafSpec|`srun` command is available|available but not used|have no `val_dataloader`"
)


@dataclass
class Fitter:
    """The `Fit` of one model in one run folder. If it finds its checkpoint there, it goes on from it."""

    folder: Path
    name: str = "model"
    arguments: dict[str, Any] = field(default_factory=dict)
    """The user's `trainer.*`."""
    history: list[dict[str, float]] = field(default_factory=list)
    _fits: int = 0

    def __call__(self, module: LightningModule, train: Any, validation: Any = None, **defaults: Any) -> None:
        from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException

        from .checkpoints import KeepProgress
        from .progress import History

        self._fits += 1
        checkpoint = self.folder / CHECKPOINTS / f"{self.name}-{self._fits}.ckpt"
        history = History(prints=not sys.stdout.isatty())
        for package in ("lightning.pytorch", "lightning.fabric"):
            logging.getLogger(package).setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", f".*({_NEEDLESS_WARNINGS})")
            saving = [KeepProgress(checkpoint)] if self.arguments.get("enable_checkpointing", True) else []
            trainer = self._trainer(defaults, [history, *saving])
            if checkpoint.exists() and trainer.is_global_zero:
                print(f"Continuing from {checkpoint}", flush=True)
            try:
                trainer.fit(
                    module, train, validation, ckpt_path=checkpoint if checkpoint.exists() else None, weights_only=True
                )
            except SIGTERMException:
                trainer._signal_connector.received_sigterm = True
            except MisconfigurationException as error:
                raise _refusal(error) from None
        if trainer.received_sigterm:  # Lightning would exit with 0
            print("Stopped. The same command with the same output continues this run.", file=sys.stderr)
            sys.exit(128 + signal.SIGTERM)
        if not all(parameter.isfinite().all() for parameter in module.parameters()):
            raise CytolabError("training diverged: the weights are no longer numbers; lower model.lr")
        self.history = history.rows

    def _trainer(self, defaults: dict[str, Any], callbacks: list[Any]) -> Trainer:
        from lightning import Trainer
        from lightning.pytorch.loggers import TensorBoardLogger
        from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment
        from lightning.pytorch.utilities.exceptions import MisconfigurationException

        from .checkpoints import AtomicCheckpointIO

        plugins: list[Any] = [AtomicCheckpointIO()]
        if not is_distributed(self.arguments):
            plugins.append(LightningEnvironment())
        elif SLURMEnvironment.detect():  # its own requeueing saves a checkpoint that cannot be resumed exactly
            plugins.append(SLURMEnvironment(auto_requeue=False))
        arguments = {
            "devices": 1,
            "logger": TensorBoardLogger(self.folder, "tensorboard", self.name, default_hp_metric=False),
            "default_root_dir": self.folder,
            "enable_progress_bar": sys.stdout.isatty(),
            "enable_model_summary": False,
            "num_sanity_val_steps": 0,
            "use_distributed_sampler": False,
            **defaults,
            **self.arguments,
            "callbacks": [*defaults.get("callbacks", ()), *self.arguments.get("callbacks", ()), *callbacks],
            "plugins": plugins,
        }
        if arguments.get("precision") == "fastest":
            arguments["precision"] = fastest_precision(arguments.get("accelerator", "auto"))
        try:
            return Trainer(**arguments)
        except (MisconfigurationException, TypeError, ValueError) as error:
            raise _refusal(error) from None


def _refusal(error: Exception) -> CytolabError:
    cause = " ".join(str(error).split()).rstrip(".")
    return CytolabError(f"Lightning refuses the trainer settings ({cause}); correct trainer.*")
