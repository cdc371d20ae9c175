"""Scoring a segmenter that needs no training on a data set."""

from pathlib import Path
from typing import Any

import pandas as pd

from ...config import build_model
from ...data.data_sets import DataSet
from ...data.folds import Fold
from ...data.reading.tables import write_table
from ...data.samples import Samples
from ...errors import CytolabError
from ...models import saving
from ...segmentation.items import items_of, truths_in, without_regions
from ...segmentation.job import Job
from ...segmentation.summary import means_of, print_summary
from ...segmentation.truth import RANKED_BY
from ..workflow import Workflow


class Segmenting(Workflow):
    """Nothing is learnt, so every image outside the test fold serves for validation, and all folds are one pass."""

    labelled = False
    regions: str | None

    def load(self) -> Samples:
        data = self.settings["data"]
        root, self.regions = without_regions(data["root"], "data.root") if data["root"] else (None, None)
        samples = DataSet.of(data | {"root": root}).load(False, self.request.samples)
        if samples.values is not None:
            raise CytolabError(f"model={self.name} segments images, and the data is a table; set data.root to images")
        return samples

    def check_data(self) -> None:
        (number, fold), self.all_folds = next(iter(self.folds.items())), len(self.folds) > 1
        tested = fold.samples.table["fold"].isin(self.folds) & (self.test or not self.all_folds)
        fold.samples = fold.samples.having(part=tested.map({True: "test", False: "validation"}))
        self.folds = {number: fold}
        images = dict(zip(self.samples.table["image"], self.samples.table["path"], strict=True))
        truths = truths_in(images, self.settings.get("truth") or self.regions) or _own_masks(self.samples.table)
        self.items = items_of(images, truths, self.settings)

    def masks(self) -> list[Path]:
        return [mask for item in self.items for mask in item.truth]

    def run_fold(self, fold: Fold, number: int, folder: Path) -> dict[str, Any]:
        segmenter, parts = build_model(self.settings["model"]), fold.samples.table.set_index("image")["part"]
        pictures = folder / "segments" if self.test and self.settings["report"] else None
        job = Job({self.name: segmenter}, pictures, self.settings.get("foreground", "brightest"), True)
        table = job.run([item for item in self.items if self.test or parts[item.name] != "test"])
        if (failed := table.pop("failed")).any():  # a mean over the images that happened to work would flatter
            raise CytolabError(table["problem"][failed].iloc[0])
        table.insert(1, "part", table["image"].map(parts))
        write_table(table, folder / "metrics.csv")
        if isinstance(segmenter, saving.Saveable):
            saving.save(segmenter, folder / "model.pt")
        print_summary(table, by="part")
        test = table[table["part"] == "test"]
        # With fold=all each image validates for four folds and tests the fifth.
        validation = table if self.all_folds else table[table["part"] == "validation"]
        ranked_by = [column for column in RANKED_BY if column in table]
        score = float(validation[ranked_by].astype(float).mean(axis=1).mean())
        metrics: dict[str, Any] = means_of(test) if len(test) else {}
        return metrics | {"validation_score": score, "validation": means_of(validation), "ranked_by": ranked_by}

    def summary(self, metrics: dict[str, Any]) -> str:
        return f"Validation score ({' and '.join(metrics['ranked_by'])}): {metrics['validation_score']:.4f}"


def _own_masks(cells: pd.DataFrame) -> dict[str, list[Path]]:
    bare = cells["image"][cells["mask"].isna()]
    if 0 < len(bare) < len(cells):
        raise CytolabError(f"{bare.iloc[0]} has no mask, though other images have; add it, or remove the image")
    return {} if len(bare) else {name: [mask] for name, mask in zip(cells["image"], cells["mask"], strict=True)}
