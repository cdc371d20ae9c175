"""Lightning's trainer, set up once for every model."""

import logging
import multiprocessing
import signal
import sys
import warnings
from pathlib import Path
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException

from ..errors import CytolabError
from ..hardware import fastest_precision, is_distributed, started_as_slurm_tasks
from .callbacks import History, SeedEachStep
from .checkpoints import AtomicCheckpointIO, KeepProgress
from .run_folder import progress_file

# Advice that does not fit: the loaders are chosen for the hardware, and these runs resume in mid-epoch exactly.
_NEEDLESS_WARNINGS = (
    "does not have many workers|smaller than the logging interval|in eval mode at the start|resuming from a checkpoint"
    "|sync_dist=True|LeafSpec|`srun` command is available|available but not used"
)


def fit(
    module: LightningModule, data: list[Any], folder: Path, name: str, seed: int, arguments: dict[str, Any]
) -> list[dict[str, float]]:
    """Fits to a data module or to two loaders, from its checkpoint in the run folder if there is one.

    Gives the figures of each epoch.
    """
    checkpoint, history = progress_file(folder, name), History(prints=not _has_terminal())
    saving = [KeepProgress(checkpoint)] if arguments.get("enable_checkpointing", True) else []
    for package in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(package).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", f".*({_NEEDLESS_WARNINGS})")
        trainer = _trainer(folder, name, arguments, [SeedEachStep(seed), history, *saving])
        if checkpoint.exists() and trainer.is_global_zero:
            print(f"Continuing from {checkpoint}", flush=True)
        try:
            trainer.fit(module, *data, ckpt_path=checkpoint if checkpoint.exists() else None)  # type: ignore[misc]
            stopped = trainer.received_sigterm
        except SIGTERMException:
            stopped = True
        except MisconfigurationException as error:
            raise _refusal(error) from None
    if stopped:  # Lightning would exit with 0
        print("Stopped. The same command with the same output continues this run.", file=sys.stderr)
        sys.exit(128 + signal.SIGTERM)
    if not all(parameter.isfinite().all() for parameter in module.parameters()):
        raise CytolabError("training diverged: the weights are no longer numbers; lower model.lr")
    return history.rows


def _trainer(folder: Path, name: str, given: dict[str, Any], callbacks: list[Any]) -> Trainer:
    plugins: list[Any] = [AtomicCheckpointIO()]
    if is_distributed(given) and started_as_slurm_tasks():
        plugins.append(SLURMEnvironment(auto_requeue=False))  # its own checkpoint cannot be resumed exactly
    elif not is_distributed(given) or SLURMEnvironment.detect():
        plugins.append(LightningEnvironment())
    own = given.get("callbacks", [])
    arguments = {
        "devices": 1,
        "logger": TensorBoardLogger(folder, "tensorboard", name, default_hp_metric=False),
        "default_root_dir": folder,
        "enable_progress_bar": _has_terminal(),
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        "use_distributed_sampler": False,
        **given,
        "callbacks": [*(own if isinstance(own, list) else [own]), *callbacks],
        "plugins": plugins,
    }
    if arguments.get("precision") == "fastest":
        arguments["precision"] = fastest_precision(arguments.get("accelerator", "auto"))
    try:
        return Trainer(**arguments)
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise _refusal(error) from None


def _has_terminal() -> bool:
    """Jobs that run side by side would draw their bars over each other."""
    return sys.stdout.isatty() and multiprocessing.parent_process() is None


def _refusal(error: Exception) -> CytolabError:
    cause = " ".join(str(error).split()).rstrip(".")
    return CytolabError(f"Lightning refuses the trainer settings ({cause}); correct trainer.*")
