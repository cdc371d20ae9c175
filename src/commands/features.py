"""`cytolab features`: a table of measurements, from given masks or automatic ones."""

from pathlib import Path

import pandas as pd
from omegaconf import DictConfig

from ..data.data_sets import DataSet
from ..data.reading.checking import settle_depth
from ..data.reading.labels import labels_file_in
from ..data.reading.sources import match_masks, open_images, open_root
from ..data.reading.tables import write_table
from ..data.samples import Samples
from ..errors import CytolabError, some_of
from ..features.measuring import Measurer
from ..hardware import best_device
from ..outputs import check_file, new_file
from ..segmentation.cells.outliner import CellOutliner
from ..segmentation.cells.trained import TrainedOutliner, load_outliner

_MOST_PRINTED = 10


def run(cfg: DictConfig) -> None:
    with new_file(cfg.output, cfg.overwrite, [cfg.input, cfg.labels, cfg.masks, cfg.run, cfg.segmenter]) as output:
        _measure(cfg, output)


def _measure(cfg: DictConfig, output: Path) -> None:
    measurer, depth = _measurer_of_run(cfg) if cfg.run else (_measurer(cfg), None)
    if isinstance(measurer.segmenter, TrainedOutliner):
        measurer.segmenter.to(best_device(cfg.accelerator))
    samples = settle_depth(_cells(cfg), depth)
    if measurer.masks == "given" and cfg.masks:
        samples = samples.having(mask=_masks_in(cfg.masks, samples.table))
    cells = samples.table
    check_file(output, cfg.overwrite, [*cells["path"], *cells["mask"].dropna()])
    values, problems = measurer.measure(cells["path"].tolist(), cells["mask"].tolist())
    failures = [problem for problem in problems if problem]
    if len(failures) == len(cells):
        raise CytolabError(failures[0] + (f". None of the {len(cells):,} images can be measured" * (len(cells) > 1)))
    described = cells[[name for name in ("image", "label", "group", "fold") if name in cells]]
    table = described.join(pd.DataFrame(values, columns=measurer.names))
    write_table(table.assign(problem=problems) if failures else table, output)
    for note in samples.notes:
        print(f"Note: {note}")
    if measurer.masks == "auto" and cells["mask"].notna().any():
        print(f"Note: the masks that come with the images were not used; masks={cfg.input} uses them.")
    unit = next(unit for unit in measurer.units if unit)
    source = "given" if measurer.masks == "given" else "automatic"
    print(f"Measured {len(cells) - len(failures):,} cells from {source} masks, with areas in {unit}: {output}")
    if failures:
        print(f"{len(failures):,} could not be measured. Their rows are empty, and the column problem says why:")
        print("\n".join(f"  {problem}" for problem in failures[:_MOST_PRINTED]))


def _measurer(cfg: DictConfig) -> Measurer:
    if sum(map(bool, (cfg.masks, cfg.segmenter, cfg.stain != "auto"))) > 1:
        raise CytolabError("masks, segmenter and stain each say how the cells are outlined; give only one of them")
    segmenter = load_outliner(cfg.segmenter) if cfg.segmenter else CellOutliner(cfg.stain)
    return Measurer(cfg.set or "herlev20", "given" if cfg.masks else "auto", segmenter, cfg.pixel_size)


def _measurer_of_run(cfg: DictConfig) -> tuple[Measurer, int | None]:
    from ..inference.classifier import load

    measurer = next(iter((classifier := load(cfg.run)).measurers), None)
    if measurer is None:
        raise CytolabError(f"the model in {cfg.run} does not measure images; leave run out")
    unwanted = [key for key in ("set", "segmenter", "pixel_size") if cfg[key]] + ["stain"] * (cfg.stain != "auto")
    if unwanted := unwanted + ["masks"] * (bool(cfg.masks) and measurer.masks == "auto"):
        raise CytolabError(f"{cfg.run} decides how cells are outlined and measured; leave out {some_of(unwanted)}")
    return measurer, classifier.depth


def _cells(cfg: DictConfig) -> Samples:
    """With a labels file, its columns go into the table, which can then be trained on."""
    root = open_root(cfg.input)
    if root.is_dir() and (cfg.labels or labels_file_in(root)):
        return DataSet(labels=cfg.labels).read(root, labelled=False)
    if cfg.labels:
        raise CytolabError(f"{cfg.input} is one image; leave labels out, or set input to its folder")
    return Samples.of_files(*open_images(cfg.input))


def _masks_in(place: str, cells: pd.DataFrame) -> list[Path]:
    root = open_root(place, "masks")
    if root.is_file() and len(cells) == 1 and not root.samefile(cells["path"][0]):
        return [root]
    if all(mask and root.resolve() in mask.resolve().parents for mask in cells["mask"]):
        return cells["mask"].tolist()
    matched = match_masks(dict(zip(cells["image"], cells["path"], strict=True)), place, "masks")
    for name, masks in matched.items():
        if len(masks) > 1:
            raise CytolabError(f"{name} has several masks ({some_of(masks)}); keep one")
    return [masks[0] for masks in matched.values()]
