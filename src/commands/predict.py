"""`cytolab predict`: a trained model's answer for each new image, row or cell in a field."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd
from omegaconf import DictConfig
from tqdm import tqdm

from ..data.data_sets import table_in
from ..data.reading.sources import open_root
from ..data.reading.tables import read_table, table_text, write_table
from ..data.samples import Samples
from ..errors import CytolabError
from ..hardware import best_device
from ..inference.classifier import UNSCORED, Classifier, load
from ..inference.groups import GroupSummary, groups_of
from ..outputs import MARKER, check_file, is_own_folder, new_file
from ..storage import atomic

_IMAGES_AT_ONCE = 1024
_ROWS_AT_ONCE = 65536
# The files that go beside the output, and how each begins.
_COMPANIONS = {"groups": b"group,cells,n_", "counts": b"image,cells,n_", "skipped": b"image,problem\n"}


def run(cfg: DictConfig) -> None:
    with new_file(cfg.output, cfg.overwrite, [cfg.input, cfg.groups, cfg.run]) as output:
        _predict(cfg, output)


def _predict(cfg: DictConfig, output: Path) -> None:
    classifier = load(cfg.run)
    classifier.device = best_device(cfg.accelerator)
    if cfg.fields and classifier.columns:
        raise CytolabError(f"{cfg.run} was trained on a table and cannot read fields; train a model on images")
    samples = classifier.read(cfg.input, cfg.skip_broken)
    groups = groups_of(samples, cfg.groups) if cfg.groups else None
    wanted = {"groups": groups is not None, "counts": cfg.fields, "skipped": bool(samples.skipped)}
    companions = {name: output.with_suffix(f".{name}.csv") for name in _COMPANIONS}
    beside = {name: file for name, file in companions.items() if wanted[name]}
    pictures = output.with_name(f"{output.stem}_fields")
    stale = _earlier_files(companions, pictures)
    read = [cfg.input, cfg.groups, *samples.table.filter(["path", "mask"]).stack().dropna()]
    read += [table_in(open_root(cfg.input), "input")] if classifier.columns else []
    for file in [output, *beside.values(), *(file for file in stale if file.suffix == ".csv")]:
        check_file(file, cfg.overwrite, read)
    summaries = {} if groups is None else {"groups": GroupSummary(classifier.classes, groups, "group")}
    if cfg.fields:
        from ..inference.fields import label_fields

        if pictures.exists() and not (cfg.overwrite and (is_own_folder(pictures) or companions["counts"] in stale)):
            raise CytolabError(f"{pictures} exists; set output to a new name, or overwrite=true if predict wrote it")
        names = samples.table.set_index("image", drop=False)["image"]
        summaries["counts"] = GroupSummary(classifier.classes, names, "image")
        tables = label_fields(classifier, samples, pictures, cfg.scale, cfg.pixel_size)
        stale = list(set(stale) - set(_pictures_of(names, pictures)))
    else:
        tables = _in_portions(classifier, samples)
    try:
        calls = _write_as_they_come(tables, output, list(summaries.values()))
    finally:
        if cfg.fields and pictures.is_dir():
            (pictures / MARKER).touch()
    for file in stale:
        file.unlink(missing_ok=True)
    for name, summary in summaries.items():
        write_table(summary.table(), beside[name])
    if samples.skipped:
        write_table(pd.DataFrame(samples.skipped.items(), columns=["image", "problem"]), beside["skipped"])
    print("".join(f"Note: {note}\n" for note in samples.notes), end="")
    counts = ", ".join(f"{calls[name]:,} {name}" for name in (*classifier.classes.names, UNSCORED) if calls[name])
    flagged = f"; {calls[True]:,} flagged" if classifier.threshold else ""
    print(f"{counts or 'No cells were found'}{flagged}. Written to {', '.join(map(str, [output, *beside.values()]))}")


def _earlier_files(companions: dict[str, Path], pictures: Path) -> list[Path]:
    """What an earlier prediction wrote beside this output, and would now pass for this one's."""
    own = [
        file for name, file in companions.items() if file.is_file() and file.read_bytes().startswith(_COMPANIONS[name])
    ]
    fields = read_table(companions["counts"], ["image"])["image"] if companions["counts"] in own else []
    return own + [file for file in _pictures_of(fields, pictures) if file.resolve().is_relative_to(pictures.resolve())]


def _pictures_of(fields: Iterable[str], folder: Path) -> list[Path]:
    return [folder / f"{name}{suffix}" for name in fields for suffix in (".jpg", ".geojson")]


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
