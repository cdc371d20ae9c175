"""`cytolab segment`: label images, overlays and figures, from one segmenter or several."""

from pathlib import Path

from omegaconf import DictConfig

from ..config import build_model, compose, plain
from ..data.reading.checking import settle_depth
from ..data.reading.sources import find_images
from ..data.reading.tables import write_table
from ..data.samples import Samples
from ..errors import CytolabError
from ..hardware import best_device
from ..models import saving
from ..outputs import model_files, new_folder, write_settings
from ..segmentation.base import Segmenter
from ..segmentation.items import items_of, truths_in, without_regions
from ..segmentation.job import Job
from ..segmentation.summary import print_summary


def run(cfg: DictConfig) -> None:
    settings, segmenters = plain(cfg), _segmenters(cfg)
    images = find_images(without_regions(cfg.input)[0])
    if all(segmenter.outlines_cells for segmenter in segmenters.values()):  # the others work at full depth
        samples = settle_depth(Samples.of_files(images))
        images = dict(zip(images, samples.table["path"], strict=True))
        print("".join(f"Note: {note}\n" for note in samples.notes), end="")
    items = items_of(images, truths_in(images, cfg.truth), settings)
    with new_folder(cfg.output) as folder:
        table = Job(segmenters, folder, cfg.foreground).run(items)
        failures = table["problem"][table.pop("failed")].unique().tolist()
        if "labels" not in table:
            raise CytolabError(failures[0] + f". None of the {len(items):,} images was segmented" * (len(items) > 1))
        write_settings(folder, settings | ({"model": None} if cfg.run else {}))
        write_table(table, folder / "metrics.csv")
    print_summary(table)
    print(f"Labels, overlays and metrics.csv are in {folder}")
    if failures and not cfg.skip_broken:
        raise CytolabError(f"{failures[0]}. The rest is done; skip_broken=true makes such files no error")


def _segmenters(cfg: DictConfig) -> dict[str, Segmenter]:
    if cfg.run and cfg.model.name != "fcm":
        raise CytolabError(f"run and model each name the segmenter; leave model out, or write compare={cfg.model.name}")
    others = [cfg.compare] if isinstance(cfg.compare, str) else list(cfg.compare or [])
    models = [compose("segment", [f"model={name}", f"seed={cfg.seed}"], complete=False).model for name in others]
    for model in models:
        if "mammogram" in model:
            model.mammogram = cfg.model.get("mammogram", False)
    segmenters = {"run": _trained(Path(cfg.run).expanduser(), cfg.accelerator)} if cfg.run else {}
    for model in models if cfg.run else [cfg.model, *models]:
        if not model.workflow.endswith(".Segmenting"):
            raise CytolabError(
                f"model={model.name} is not a ready segmenter; choose one such as fcm or cell, "
                "or give the folder of a trained one as run=DIR"
            )
        if model.name in segmenters:
            raise CytolabError(f"{model.name} is named twice; take it out of compare")
        segmenters[model.name] = build_model(plain(model))
    return segmenters


def _trained(run: Path, accelerator: str) -> Segmenter:
    segmenter = saving.load(model_files(run)[0])
    if not isinstance(segmenter, Segmenter):
        raise CytolabError(f"{run} holds no segmenter; set run to a folder made by `cytolab train model=unet`")
    if not hasattr(segmenter, "networks"):
        return segmenter
    from ..segmentation.cells.trained import load_outliner

    return load_outliner(run, "run").to(best_device(accelerator))
