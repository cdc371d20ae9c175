"""A whole input to the files of `predict`: the table, written as it comes, and what goes beside it."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from ..data.data_sets import table_in
from ..data.fields.scenes import each_slide_once, is_slide, with_depths
from ..data.reading.checking import broken_images_error
from ..data.reading.sources import images_and_notes, open_root
from ..data.reading.tables import read_table, table_begins, table_writer, write_table
from ..data.samples import Samples
from ..errors import CytolabError
from ..evaluation.results import learnt_cells
from ..hardware import best_device
from ..outputs import MARKER, Busy, check_file, is_own_folder, new_file
from .classifier import UNSCORED, load
from .familiar import unfamiliar_warning
from .groups import GroupSummary, groups_of
from .scale import with_resampling

_IMAGES_AT_ONCE = 1024
_ROWS_AT_ONCE = 65536
# The files that go beside the output, and how each begins.
_COMPANIONS = {"groups": b"group,cells,n_", "counts": b"image,cells,n_", "skipped": b"image,problem\n"}


class Prediction:
    """conf/predict.yaml explains the settings."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.settings, self.output = settings, Path(settings["output"]).expanduser()
        self.classifier = load(settings["run"])
        self.classifier.device, self.classifier.exact = best_device(settings["accelerator"]), settings["exact"]
        self.pictures = self.output.with_name(f"{self.output.stem}_fields")
        self.companions = {name: self.output.with_suffix(f".{name}.csv") for name in _COMPANIONS}
        if settings["fields"] and self.classifier.columns:
            raise CytolabError(f"{settings['run']} was trained on a table and cannot read fields; train on images")
        images, masks, self.notes = ({}, {}, []) if self.classifier.columns else images_and_notes(settings["input"])
        self.job: Any = None
        if settings["fields"] or any(map(is_slide, images.values())):
            from .fields.job import FieldJob
            from .fields.progress import Search
            from .fields.screener import Screener

            screener = Screener(self.classifier, settings["finder"])
            scenes, notes = with_depths(each_slide_once(images), self.classifier.depth)
            self.job = FieldJob(
                Search(screener, self.pictures, settings["scale"], settings["pixel_size"]), scenes, self.pictures
            )
            self.samples = replace(Samples.of_files(scenes), notes=notes)
        elif given := [key for key in ("finder", "shard") if settings[key]]:
            raise CytolabError(f"{given[0]} is for fields and slides; add fields=true, or leave it out")
        else:
            source = settings["input"] if self.classifier.columns else Samples.of_files(images, masks)
            samples = self.classifier.read(source, settings["skip_broken"])
            self.samples = with_resampling(samples, self.classifier.crops, settings["pixel_size"], settings["scale"])

    def run(self) -> list[str]:
        """Gives the lines to print. A scene that cannot be read is an error only once the others are done."""
        inputs = [self.settings[key] for key in ("input", "groups", "run")]
        if self.settings["shard"]:
            check_file(self.output, self.settings["overwrite"], inputs)
            if not self._search_share():
                return [f"Shard {self.settings['shard']} is done. The last one to end writes {self.output}"]
        try:
            with new_file(self.output, self.settings["overwrite"], inputs):
                return self._write()
        except Busy:
            if not self.settings["shard"]:
                raise
            return [f"Shard {self.settings['shard']} is done, and another is writing {self.output}"]

    def _search_share(self) -> bool:
        """Gives whether every share is done."""
        share = re.fullmatch(r"(\d+)/(\d+)", str(self.settings["shard"]))
        if not share or not 1 <= int(share[1]) <= int(share[2]):
            raise CytolabError(f"shard is {self.settings['shard']}; write it as 3/20, counting from 1")
        self._claim_pictures()
        search, scenes = self.job.search, list(self.job.scenes.items())
        for name, path in scenes[int(share[1]) - 1 :: int(share[2])]:
            if is_slide(path):
                search(name, path)
            search.mark_done(path)
        return all(search.is_done(path) for _, path in scenes)

    def _claim_pictures(self) -> None:
        """A folder of ours with no output beside it is that of a job that was stopped."""
        ours = is_own_folder(self.pictures) or self.companions["counts"] in self._earlier_files()
        if self.pictures.exists() and not ours and any(not own.name.startswith(".") for own in self.pictures.iterdir()):
            raise CytolabError(f"{self.pictures} exists, and predict did not write it; set output to a new name")
        self.pictures.mkdir(parents=True, exist_ok=True)
        (self.pictures / MARKER).touch()

    def _write(self) -> list[str]:
        settings, samples, job, classifier = self.settings, self.samples, self.job, self.classifier
        names = samples.table.set_index("image", drop=False)["image"]
        groups = groups_of(samples, settings["groups"]) if settings["groups"] else None
        if groups is None and classifier.diagnosis and job and all(map(is_slide, job.scenes.values())):
            groups = names
        summaries = {"counts": GroupSummary(classifier, names, "image")} if job else {}
        if groups is not None:
            summaries["groups"] = GroupSummary(classifier, groups, "group", settings["leave_out"])
        stale = self._earlier_files()
        read = [settings["input"], settings["groups"], *samples.table.filter(["path", "mask"]).stack().dropna()]
        read += [table_in(open_root(settings["input"]), "input")] if classifier.columns else []
        beside = [self.companions[name] for name in (*summaries, *["skipped"] * bool(samples.skipped or job))]
        for file in [self.output, *beside, *(file for file in stale if file.suffix == ".csv")]:
            check_file(file, settings["overwrite"], read)
        if job:
            self._claim_pictures()
        calls = self._stream(job.tables() if job else self._in_portions(), groups, list(summaries.values()))
        for file in set(stale) - (job.written if job else set()):
            file.unlink(missing_ok=True)
        skipped, notes = (
            samples.skipped | (job.broken if job else {}),
            self.notes + samples.notes + (job.notes if job else []),
        )
        for name, summary in summaries.items():
            summary.groups = summary.groups.drop(list(skipped), errors="ignore")
            table = summary.table()
            if name == "groups" and (learnt := self._learnt(summary.groups)) is not None:
                table["learnt"] = table["group"].isin(learnt)
                notes += [
                    f"The model learnt from {len(learnt)} of these groups, which flatters it; see the column learnt."
                ] * bool(learnt)
            write_table(table, self.companions[name])
        if skipped:
            write_table(pd.DataFrame(skipped.items(), columns=["image", "problem"]), self.companions["skipped"])
        if classifier.diagnosis and groups is None:
            notes.append("This model diagnoses patients, and its calls on single cells mean little; add groups=folder.")
        written = [self.output, *(self.companions[name] for name in (*summaries, *["skipped"] * bool(skipped)))]
        counts = ", ".join(f"{calls[name]:,} {name}" for name in (*classifier.classes, UNSCORED) if calls[name])
        flagged = f"; {calls['', 'flagged']:,} flagged" if ("", "flagged") in calls else ""
        if job:
            job.search.forget()
        return [
            *filter(None, [unfamiliar_warning(calls["", "unfamiliar"], calls["", "cells"])]),
            *(f"Note: {note}" for note in notes),
            f"{counts or 'No cells were found'}{flagged}. Written to {', '.join(map(str, written))}",
            *(f"Review: {file}" for file in sorted(job.written if job else ()) if file.suffix == ".html"),
        ]

    def check_whole(self) -> None:
        if self.job and self.job.broken and not self.settings["skip_broken"]:
            raise broken_images_error(self.job.broken, "The rest is done; skip_broken")

    def _stream(
        self, tables: Iterator[pd.DataFrame], groups: pd.Series | None, summaries: list[GroupSummary]
    ) -> Counter:
        """Gives the count of each call, and under ("", name) those of cells, flagged and unfamiliar."""
        calls: Counter = Counter()
        with table_writer(self.output) as write:
            for table in tables:
                table = table if groups is None else table.assign(group=table["image"].map(groups))
                write(table)
                calls.update(table["predicted"])
                calls.update({("", name): int(table[name].sum()) for name in table.filter(["flagged", "unfamiliar"])})
                calls["", "cells"] += len(table)
                for summary in summaries:
                    summary.add(table)
            if ("", "cells") not in calls:
                raise broken_images_error(self.job.broken, "skip_broken")
        return calls

    def _in_portions(self) -> Iterator[pd.DataFrame]:
        step = _ROWS_AT_ONCE if self.classifier.columns else _IMAGES_AT_ONCE
        starts = range(0, len(self.samples), step)
        for start in tqdm(starts, "Predicting", leave=False, delay=2, disable=None, unit_scale=step):
            yield self.classifier.score(self.samples.take(slice(start, start + step)), explain=True)

    def _learnt(self, groups: pd.Series) -> set[str] | None:
        """The groups that share a name or a picture with what shaped the model. None if the run does not say."""
        learnt = learnt_cells(Path(self.settings["run"]).expanduser(), ["train", "validation"])
        if not len(learnt):
            return None
        table = self.samples.table
        pictured = table["image"][table["digest"].isin(learnt["digest"])] if "digest" in table else []
        return {*groups[groups.isin(learnt["group"])], *groups[groups.index.isin(pictured)]}

    def _earlier_files(self) -> list[Path]:
        """What an earlier prediction wrote beside this output, and would now pass for this one's."""
        own = [
            file for name, file in self.companions.items() if file.is_file() and table_begins(file, _COMPANIONS[name])
        ]
        if self.companions["counts"] not in own:
            return own
        from .fields.job import files_of

        pictures = files_of(read_table(self.companions["counts"], ["image"])["image"].tolist(), self.pictures)
        return own + [file for file in pictures if file.resolve().is_relative_to(self.pictures.resolve())]
