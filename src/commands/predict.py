"""`cytolab predict`: a trained model's answer for each new image, row or cell in a field."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from omegaconf import DictConfig
from tqdm import tqdm

from ..data.reading.tables import table_text, write_table
from ..data.samples import Samples
from ..errors import CytolabError
from ..inference.classifier import UNSCORED, Classifier, load
from ..inference.groups import GroupSummary, groups_of
from ..models.batching import best_device, keep_freed_memory
from ..storage import atomic
from .outputs import new_file

_IMAGES_AT_ONCE = 1024
_ROWS_AT_ONCE = 65536


def run(cfg: DictConfig) -> None:
    keep_freed_memory()
    output = new_file(cfg.output, cfg.overwrite, inputs=[cfg.input, cfg.groups])
    classifier = load(cfg.run)
    classifier.device = best_device(cfg.accelerator)
    if cfg.fields and classifier.columns:
        raise CytolabError(f"{cfg.run} was trained on a table and cannot read fields; train a model on images")
    samples = classifier.read(cfg.input, cfg.skip_broken)
    groups = groups_of(samples, cfg.groups) if cfg.groups else None
    names = {"groups": groups is not None, "counts": cfg.fields, "skipped": bool(samples.skipped)}
    beside = {name: new_file(output.with_suffix(f".{name}.csv"), cfg.overwrite) for name in names if names[name]}
    summaries = {}
    if groups is not None:
        summaries["groups"] = GroupSummary(classifier.classes, groups, "group")
    if cfg.fields:
        from ..inference.fields import label_fields

        summaries["counts"] = GroupSummary(
            classifier.classes, samples.table.set_index("image", drop=False)["image"], "image"
        )
        pictures = output.with_name(f"{output.stem}_fields")
        if pictures.exists() and not cfg.overwrite:
            raise CytolabError(f"{pictures} exists; set output to a new name, or add overwrite=true")
        tables = label_fields(classifier, samples, pictures, cfg.scale)
    else:
        tables = _in_portions(classifier, samples)
    calls = _write_as_they_come(tables, output, list(summaries.values()))
    for name, summary in summaries.items():
        write_table(summary.table(), beside[name])
    if samples.skipped:
        write_table(pd.DataFrame(samples.skipped.items(), columns=["image", "problem"]), beside["skipped"])
    print("".join(f"Note: {note}\n" for note in samples.notes), end="")
    counts = ", ".join(f"{calls[name]:,} {name}" for name in (*classifier.classes.names, UNSCORED) if calls[name])
    flagged = f"; {calls[True]:,} flagged" if classifier.threshold else ""
    print(f"{counts or 'No cells were found'}{flagged}. Written to {', '.join(map(str, [output, *beside.values()]))}")


def _in_portions(classifier: Classifier, samples: Samples) -> Iterator[pd.DataFrame]:
    step = _ROWS_AT_ONCE if classifier.columns else _IMAGES_AT_ONCE
    for start in tqdm(range(0, len(samples), step), "Predicting", leave=False, delay=2, disable=None, unit_scale=step):
        yield classifier.score(samples.take(slice(start, start + step)), explain=True)


def _write_as_they_come(tables: Iterator[pd.DataFrame], output: Path, summaries: list[GroupSummary]) -> Counter:
    """Gives the count of each call, and under True the count of flagged cells."""
    calls: Counter = Counter()
    with atomic(output) as draft, draft.open("w", encoding="utf-8") as stream:
        for index, table in enumerate(tables):
            stream.write(table_text(table, header=index == 0))
            calls.update(table["predicted"])
            calls.update(table.get("flagged", ()))
            for summary in summaries:
                summary.add(table)
    return calls
