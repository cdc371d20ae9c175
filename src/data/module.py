"""The Lightning data module: leak-free splits, in the batches that the model in training asks for."""

import os
import uuid
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
from lightning import LightningDataModule, Trainer
from torch.utils.data import DataLoader

from ..config import configure, plain
from ..defaults import defaults
from ..errors import CytolabError
from ..hardware import best_device, started_as_slurm_tasks
from ..storage import cache_folder
from .classes import Classes
from .feeding.batches import BalancedSampler, Batches, PlainSampler, batch_loader
from .feeding.inputs import Inputs, Pixels
from .folds import Fold, divide
from .loading import load_samples

_RESNET = defaults("model/resnet")
_MOST_WORKERS = 12
_IMAGES_SCORED_AT_ONCE, _ROWS_SCORED_AT_ONCE = 64, 4096


@dataclass(frozen=True)
class Loading:
    """How a model wants its batches. conf/model/resnet.yaml explains most of these."""

    inputs: str | None = None
    """pixels, measurements or embeddings; by default what the data holds."""
    size: int | None = None
    patch: int = 1
    batch_size: int = _RESNET["batch_size"]
    shuffle: bool = True
    balance: float | None = None
    stain: float = _RESNET["stain"]
    augmentation: Any = None
    workers: int | None = None


class CellDataModule(LightningDataModule):
    """A batch is `(inputs, class numbers)`: framed N×size×size×3 uint8 images, or N×F unscaled float32 rows.

    `data` names a file of conf/data/, and `settings` holds other keys of `cytolab train`, such as "data.labels".
    `loading` (see `Loading`) overrules what the module in training asks for. Prediction is of the test cells.
    """

    def __init__(
        self,
        root: str | os.PathLike | Fold | None = None,
        data: str = "folder",
        fold: int = 0,
        settings: Mapping[str, Any] | None = None,
        **loading: Any,
    ) -> None:
        super().__init__()
        self.chosen = {name: value for name, value in vars(Loading(**loading)).items() if name in loading}
        self.fold = root if isinstance(root, Fold) else _load(root, data, fold, settings or {})
        self.position = (0, 0)

    @property
    def classes(self) -> Classes:
        return self.fold.classes

    @property
    def loading(self) -> Loading:
        return Loading(**getattr(self._module, "loading", {}) | self.chosen)

    @property
    def inputs(self) -> Inputs:
        """A trained module keeps the framing or the measuring that it learnt with."""
        own, usual = self.loading, "pixels" if self.fold.samples.values is None else "measurements"
        if isinstance(learnt := getattr(self._module, "inputs", None), Inputs):
            return learnt
        return self.fold.inputs(own.inputs or usual, own.size, own.patch)

    def cells(self, part: str = "test") -> pd.DataFrame:
        """The name, label and group of each cell of a part, in the order in which it is scored."""
        usable = self.fold.encoded(part, self.inputs).usable
        return self.fold.part(part).take(usable).table[["image", "label", "group"]]

    def examples(self, part: str) -> tuple[Any, Any]:
        classes = getattr(self._module, "classes", None)
        return self.fold.examples(part, self.inputs, classes if isinstance(classes, Classes) else None)

    def setup(self, stage: str) -> None:
        self.position = (0, 0)
        if stage == "fit" and self.trainer and self.trainer.world_size > 1 and isinstance(self.inputs, Pixels):
            for part in ("train", "validation"):
                _share(self.examples(part)[0], self.trainer)

    def train_dataloader(self) -> DataLoader:
        (values, labels), own, seed = self.examples("train"), self.loading, self.fold.settings["seed"]
        if not isinstance(self.inputs, Pixels):
            rows = PlainSampler(len(labels), own.batch_size, seed if own.shuffle else None)
            rows.epoch = self.position[0]
            return batch_loader(Batches(values, labels, None), rows)
        from .feeding import augment  # slow to import, and tables need none

        place = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else ()
        sampler = BalancedSampler(labels, own.batch_size, own.balance, seed, *place)
        sampler.epoch, sampler.resume_at = self.position[0], self.position
        data = self.fold.settings["data"]
        change = augment.for_classes(own.stain, data["foreign_share"], data["scale_range"])
        change = change if own.augmentation is None else augment.Augmentation(own.augmentation)
        return self._image_loader(Batches(values, labels, change), sampler)

    def val_dataloader(self) -> DataLoader:
        return self._in_order("validation")

    def test_dataloader(self) -> DataLoader:
        if left_out := (~self.fold.encoded("test", self.inputs).usable).sum():
            warnings.warn(f"{left_out} test cells cannot be measured, and are not scored.", stacklevel=2)
        return self._in_order("test")

    def predict_dataloader(self) -> DataLoader:
        return self.test_dataloader()

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        """Counts the batches served, since Lightning would resume an epoch with its first ones again."""
        if self.trainer and self.trainer.training:
            epoch = self.trainer.current_epoch
            served = self.position[1] + 1 if self.position[0] == epoch else 1
            self.position = (epoch + 1, 0) if served == self.trainer.num_training_batches else (epoch, served)
        return batch

    def state_dict(self) -> dict[str, Any]:
        return {"position": self.position}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.position = state_dict["position"]

    @property
    def _module(self) -> Any:
        return self.trainer and self.trainer.lightning_module

    def _in_order(self, part: str) -> DataLoader:
        batches = Batches(*self.examples(part), None)
        if isinstance(self.inputs, Pixels):
            return self._image_loader(batches, PlainSampler(len(batches.labels), _IMAGES_SCORED_AT_ONCE))
        return batch_loader(batches, PlainSampler(len(batches.labels), _ROWS_SCORED_AT_ONCE))

    def _image_loader(self, batches: Batches, sampler: Any) -> DataLoader:
        device, workers = self.trainer.strategy.root_device.type if self.trainer else "cpu", self.loading.workers
        if workers is None:  # on a CPU the network needs every core
            workers = gpu_workers(self.trainer.num_devices) if self.trainer and device != "cpu" else 0
        return batch_loader(batches, sampler, max(0, workers), pinned=device == "cuda")


def gpu_workers(devices: int) -> int:
    """For each process. Launchers lower OMP_NUM_THREADS for the network's sake, so it says nothing of the cores."""
    cores = (os.process_cpu_count() or 1) // devices
    if started_as_slurm_tasks():
        cores = int(os.environ.get("SLURM_CPUS_PER_TASK", cores))
    return max(1, min(_MOST_WORKERS, cores - 1))


def _load(root: Any, data: str, fold: int, values: Mapping[str, Any]) -> Fold:
    cfg, objects = configure({"data": data, "data.root": root, "fold": fold, **values})
    settings = plain(cfg, objects)
    if settings["fold"] in ("all", "labs"):
        raise CytolabError("a data module holds one fold; make one for each, or use cytolab.train")
    (loaded,) = divide(load_samples(settings), settings, best_device(cfg.trainer.accelerator)).values()
    print("".join(f"Note: {note}\n" for note in loaded.samples.notes), end="")
    return loaded


def _share(store: Any, trainer: Trainer) -> None:
    """The processes of one machine open one scratch file, which then loses its name."""
    path = cache_folder() / f"pixels-{trainer.strategy.broadcast(uuid.uuid4().hex)}-{trainer.node_rank}"
    path.touch()
    store.use(path.open("r+b"))
    trainer.strategy.barrier()
    path.unlink(missing_ok=True)
