"""`cytolab segment`, and the workflow of `cytolab train` for segmenters that need no training."""

from pathlib import Path
from typing import Any

import pandas as pd
from omegaconf import DictConfig, OmegaConf

from ..config import compose
from ..data.reading.sources import find_images, match_masks, open_root
from ..data.reading.tables import write_table
from ..errors import CytolabError
from ..models import saving
from ..segmentation.base import Segmenter
from ..segmentation.job import Item, Job
from ..segmentation.regions.mass_locations import BOX, POINT, Mark, checked_mark, read_marks
from ..segmentation.truth import RANKED_BY
from ..training import run_folder
from ..training.folds import record_split
from .outputs import announce_run, new_folder
from .settings import build_model, load_splits, plain, run_path

_WORKFLOW = f"{__name__}.run_on_data_set"
_MOST_PRINTED = 10
_FLAGS = ("converged", "trained_on")


def run(cfg: DictConfig) -> None:
    folder, settings = new_folder(cfg.output), plain(cfg)
    segmenters = _segmenters(cfg)
    images = find_images(_without_regions(cfg.input)[0])
    truths, marks = _truths(images, cfg.truth), _marks(settings, list(images))
    items = [Item(name, path, truths.get(name, ()), marks.get(name)) for name, path in images.items()]
    table = Job(segmenters, folder, cfg.foreground).run(items)
    failures = table["problem"][table.pop("failed")].unique().tolist()
    if "labels" not in table:
        raise CytolabError(failures[0] + f". None of the {len(items):,} images was segmented" * (len(items) > 1))
    run_folder.write_settings(folder, settings | ({"model": None} if cfg.run else {}))
    write_table(table, folder / "metrics.csv")
    _print_summary(table)
    print(f"Labels, overlays and metrics.csv are in {folder}")
    if failures and not cfg.skip_broken:
        raise CytolabError(f"{failures[0]}. The rest is done; skip_broken=true makes such files no error")


def run_on_data_set(cfg: DictConfig) -> float:
    """Nothing is learnt, so every image outside the test fold serves for validation."""
    name, segmenter = cfg.model.name, build_model(cfg.model)
    folder, settings = run_path(cfg), plain(cfg)
    run_folder.check_available(folder, settings)
    root, regions = _without_regions(cfg.data.root, "data.root") if cfg.data.get("root") else (None, None)
    splits = load_splits(DictConfig(OmegaConf.merge(cfg, {"data": {"root": root}})) if regions else cfg, labelled=False)
    samples = next(iter(splits.values()))
    if samples.values is not None:
        raise CytolabError(f"model={name} segments images, and the data is a table; set data.root to images")
    tested = samples.table["fold"].isin(splits) & (cfg.test or len(splits) == 1)
    samples = samples.having(part=tested.map({True: "test", False: "validation"}))
    cells = samples.table if cfg.test else samples.table[~tested]

    images = dict(zip(cells["image"], cells["path"], strict=True))
    truths = _truths(images, cfg.get("truth") or regions) or _own_masks(cells)
    marks = _marks(settings, list(images))
    items = [Item(image, path, truths.get(image, ()), marks.get(image)) for image, path in images.items()]
    with run_folder.claim(folder, settings):
        announce_run(folder, samples.notes)
        record_split(folder, samples)
        pictures = folder / "segments" if cfg.test and cfg.report else None
        table = Job({name: segmenter}, pictures, cfg.get("foreground", "brightest"), True).run(items)
        if (failed := table.pop("failed")).any():  # a mean over the images that happened to work would flatter
            raise CytolabError(table["problem"][failed].iloc[0])
        table.insert(1, "part", table["image"].map(cells.set_index("image")["part"]))
        write_table(table, folder / "metrics.csv")
        if isinstance(segmenter, saving.Saveable):
            saving.save(segmenter, folder / "model.pt")
        test = table[table["part"] == "test"]
        # With fold=all each image validates for four folds and tests the fifth.
        validation = table if len(splits) > 1 else table[table["part"] == "validation"]
        ranked_by = [column for column in RANKED_BY if column in table]
        score = float(validation[ranked_by].astype(float).mean(axis=1).mean())
        metrics: dict[str, Any] = _means(test) if len(test) else {}
        metrics |= {"validation_score": score, "validation": _means(validation), "ranked_by": ranked_by}
        run_folder.finish(folder, metrics | {"notes": samples.notes, "skipped": samples.skipped})
    _print_summary(table, by="part")
    print(f"Validation score ({' and '.join(ranked_by)}): {score:.4f}")
    return score


def _segmenters(cfg: DictConfig) -> dict[str, Segmenter]:
    if cfg.run and cfg.model.name != "fcm":
        raise CytolabError(f"run and model each name the segmenter; leave model out, or write compare={cfg.model.name}")
    others = [cfg.compare] if isinstance(cfg.compare, str) else list(cfg.compare or [])
    models = [compose("segment", [f"model={name}", f"seed={cfg.seed}"], complete=False).model for name in others]
    for model in models:
        if "mammogram" in model:
            model.mammogram = cfg.model.get("mammogram", False)
    segmenters = {"run": _trained(Path(cfg.run).expanduser())} if cfg.run else {}
    for model in models if cfg.run else [cfg.model, *models]:
        if model.workflow != _WORKFLOW:
            raise CytolabError(
                f"model={model.name} is not a ready segmenter; choose one such as fcm or cell, "
                "or give the folder of a trained one as run=DIR"
            )
        if model.name in segmenters:
            raise CytolabError(f"{model.name} is named twice; take it out of compare")
        segmenters[model.name] = build_model(model)
    return segmenters


def _trained(run: Path) -> Segmenter:
    if any(run.glob("fold*/model.pt")):
        from ..segmentation.cells.trained import load_outliner

        return load_outliner(run, "run")
    segmenter = saving.load(run if run.is_file() else run / "model.pt")
    if not isinstance(segmenter, Segmenter):
        raise CytolabError(f"{run} holds no segmenter; set run to a folder made by `cytolab train model=unet`")
    return segmenter


def _without_regions(place: str, key: str = "input") -> tuple[str, str | None]:
    """A folder of `images` and `regions`, as BSDS is laid out, has its truth in the second."""
    root = open_root(str(place), key)
    if (root / "images").is_dir() and (root / "regions").is_dir():
        return str(root / "images"), str(root / "regions")
    return str(place), None


def _truths(images: dict[str, Path], place: str | None) -> dict[str, list[Path]]:
    if not place:
        return {}
    root = open_root(str(place), "truth")
    if root.is_file() and len(images) == 1 and not root.samefile(*images.values()):
        return {name: [root] for name in images}
    return match_masks(images, str(place), "truth")


def _own_masks(cells: pd.DataFrame) -> dict[str, list[Path]]:
    bare = cells["image"][cells["mask"].isna()]
    if 0 < len(bare) < len(cells):
        raise CytolabError(f"{bare.iloc[0]} has no mask, though other images have; add it, or remove the image")
    return {} if len(bare) else {name: [mask] for name, mask in zip(cells["image"], cells["mask"], strict=True)}


def _marks(settings: dict[str, Any], names: list[str]) -> dict[str, Mark]:
    given = [key for key in ("box", "point", "marks") if settings.get(key) is not None]
    if len(given) > 1:
        raise CytolabError(f"{' and '.join(given)} each say where the mass is; give only one")
    if not given:
        return {}
    if (key := given[0]) == "marks":
        return read_marks(str(settings[key]), names)
    if len(names) > 1:
        raise CytolabError(f"{key} is for one image, and there are {len(names):,}; list each one's in marks=CSV")
    return {names[0]: checked_mark(key, settings[key], BOX if key == "box" else POINT)}


def _means(table: pd.DataFrame) -> dict[str, float]:
    means = table.select_dtypes("number").astype(float).mean().dropna()
    return {"images": len(table), "problems": int((table["problem"] != "").sum())} | means.to_dict()


def _print_summary(table: pd.DataFrame, by: str = "model") -> None:
    for name, rows in table.groupby(by, sort=False):
        means = _means(rows)
        count, _ = means.pop("images"), means.pop("problems")
        figures = ", ".join(f"{key} {value:.4g}" for key, value in means.items() if key not in _FLAGS)
        print(f"{name}: {count:,} image{'s' * (count != 1)}" + f"; mean {figures}" * bool(figures))
        if means.get("trained_on"):
            print(f"  It was trained on {rows['trained_on'].sum():,} of them, so its scores are too high.")
        if means.get("converged", 1) < 1:
            print(f"  {(rows['converged'] == 0).sum():,} had not converged; raise model.max_iter")
    troubled = table[table["problem"] != ""]
    if len(troubled):
        print(f"{len(troubled):,} had a problem, which metrics.csv lists. An image with no outline scores as a miss.")
        for row in troubled.head(_MOST_PRINTED).itertuples():
            print(f"  {row.image} ({row.model}): {row.problem}")
