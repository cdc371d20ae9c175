"""New cells, read with a run's own names for classes and at its scale."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..data.classes import NO_CELL, UnknownClasses
from ..data.loading import load_samples
from ..data.samples import Samples
from ..errors import CytolabError
from ..inference.classifier import Classifier
from ..inference.scale import with_resampling
from ..outputs import read_settings

_OF_ONE_DATA_SET = ("labels", "pixel_size", "split_column", "test_values", "group_pattern", "class_level")


def data_settings(run: Path, given: Mapping[str, Any], classifier: Classifier) -> dict[str, Any]:
    """The run's `data`, with what is `given` in place of its own."""
    trained = read_settings(run.parent if run.is_file() else run).get("data", {})
    if not trained:
        raise CytolabError(f"{run} lacks the config.yaml of a run, which names its classes; set run to a whole run")
    data = trained | dict.fromkeys(_OF_ONE_DATA_SET)
    data |= {key: value for key, value in given.items() if value is not None}
    data |= {"merge": dict(trained["merge"] or {}) | dict(given["merge"] or {}), "use_groups": True, "use_folds": False}
    if data.pop("cells", None):  # generated cells are a folder like any other
        data["_target_"] = "cytolab.data.data_sets.DataSet"
    if "columns" in data:
        data["columns"] = classifier.columns
    data["diagnoses"] = bool(classifier.diagnosis)
    if data["classes"] is None and not data["binary"]:
        data["classes"] = [name for name in classifier.classes if name != NO_CELL]
    return data


def labelled_cells(data: dict[str, Any], fields: bool | None, classifier: Classifier) -> Samples:
    """A class that the run has no name for keeps its own, and is added to `data`."""
    while True:
        try:
            samples = load_samples({"data": data, "fields": fields}, trained=classifier.crops)
        except UnknownClasses as error:
            data["classes"] = [*data["classes"], *error.names]
        else:
            break
    if "reach" in samples.table or classifier.columns:
        return samples
    knows_its_own = (classifier.crops or {}).get("pixel_size")
    return with_resampling(samples, classifier.crops, data["pixel_size"] if knows_its_own else None)
