"""What Python programs call, and the commands too."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from .config import configure, plain
from .data.reading.arrays import samples_of_images
from .data.reading.labels import check_descriptions
from .data.reading.tables import TABLE_SUFFIXES
from .data.samples import Samples
from .errors import CytolabError
from .hardware import is_follower
from .inference.classifier import Classifier, load
from .models import saving
from .outputs import model_files
from .training.workflow import Request, Workflow


def train(
    model: str | None = None,
    data: str | None = None,
    root: str | os.PathLike | None = None,
    output: str | os.PathLike | None = None,
    *,
    images: Any = None,
    labels: Any = None,
    groups: Iterable[object] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Any:
    """`cytolab train`: writes a run folder, and gives its Classifier (or its segmenter).

    The cells are those of `root`, for which `labels` may name a file. Or they are `images`, in any form that
    `Classifier.predict` takes, with a label for each and, to prevent leaks, its patient or slide in `groups`.
    `settings` holds any key of the command line, and takes objects for backbones, losses, augmentations,
    callbacks and loggers.
    """
    request = _request("train", {"model": model, "output": output}, data, root, images, labels, groups, settings)
    folder = run(request)
    if is_follower(dict(request.cfg.trainer)):  # only the first process of a distributed run writes the model
        return None
    return _trained(folder)


def run(request: Request) -> Path:
    """Trains, or searches, and gives the folder."""
    if request.cfg.get("search"):
        from .training.search import search

        return search(request)
    return Workflow.of(request).run()


def adapt(
    run: str | os.PathLike,
    root: str | os.PathLike,
    output: str | os.PathLike,
    *,
    settings: Mapping[str, Any] | None = None,
) -> Classifier | pd.DataFrame:
    """`cytolab adapt`: writes a run for the labelled cells of `root`, and gives its Classifier.

    With the setting `pick`, it gives the table of the cells that are most worth labelling.
    """
    cfg, _ = configure({"run": run, "data.root": root, "output": output, **(settings or {})}, "adapt")
    return run_adapt(plain(cfg))


def run_adapt(settings: dict[str, Any]) -> Classifier | pd.DataFrame:
    from .transfer.adapting import adapt
    from .transfer.picking import pick

    return adapt(settings) if settings["pick"] is None else pick(settings)


def audit(
    data: str | None = None,
    root: str | os.PathLike | None = None,
    output: str | os.PathLike | None = None,
    *,
    images: Any = None,
    labels: Any = None,
    groups: Iterable[object] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """`cytolab audit`: writes `audit.csv` and `review.html`, and gives the first. The cells are given as to `train`."""
    from .review.audit import audit

    request = _request("audit", {"output": output}, data, root, images, labels, groups, settings)
    return audit(plain(request.cfg, request.objects), request.samples)


def _request(
    verb: str, named: dict[str, Any], data: str | None, root: Any, images: Any, labels: Any, groups: Any, settings: Any
) -> Request:
    if images is None and not (isinstance(labels, str | os.PathLike | None) and groups is None):
        raise CytolabError("a list of labels or groups goes with images=; for a root, give a labels file")
    if images is not None and root is not None:
        raise CytolabError("root and images each give the cells; leave one out")
    if root is not None or images is not None:
        data = data or ("table" if Path(root or "").suffix.lower() in TABLE_SUFFIXES else "folder")
    named = named | {"data": data, "data.root": root, "data.labels": labels if images is None else None}
    given = {key: value for key, value in named.items() if value is not None}
    cfg, objects = configure(given | dict(settings or {}), verb)
    return Request(cfg, objects, None if images is None else _labelled(images, labels, groups))


def _trained(folder: Path) -> Any:
    from .segmentation.cells.trained import TrainedOutliner, load_outliner

    first = saving.load(model_files(folder)[0])
    if isinstance(first, Classifier):
        return load(folder)
    return load_outliner(folder) if isinstance(first, TrainedOutliner) else first


def _labelled(images: Any, labels: Any, groups: Iterable[object] | None) -> Samples:
    samples = samples_of_images(images)
    if labels is None or isinstance(labels, str | os.PathLike):
        raise CytolabError("images need their classes; give labels=, with one for each image")
    table = samples.table[["image"]]
    for column, values in {"label": labels, "group": groups}.items():
        if values is not None:
            listed = pd.Series(values.tolist() if hasattr(values, "tolist") else list(values), dtype=object)
            if len(listed) != len(table) or not listed.map(pd.api.types.is_scalar).all():
                raise CytolabError(f"there are {len(table)} images and {len(listed)} {column}s; give one for each")
            table[column] = listed.fillna("").astype(str).str.strip()
    if table["image"].duplicated().any():
        raise CytolabError(f"images names {table['image'][table['image'].duplicated()].iloc[0]} twice; keep one")
    table.attrs["path"] = "the labels and groups"
    return samples.having(**{str(name): column for name, column in check_descriptions(table).items()})
