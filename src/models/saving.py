"""Saving models as tensors and plain values, so that opening one runs no code."""

import io
import zipfile
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
import xxhash

from ..errors import CytolabError
from ..storage import Saveable, atomic

FORMAT_VERSION = 2
# The names that model files use, by the module where each lives today. A class may move, but keeps its name here.
_REGISTERED = {
    "data.feeding.inputs": ["Columns", "Pixels"],
    "features.embeddings": ["Embeddings"],
    "features.measurements": ["Measurements"],
    "features.measuring": ["Measurer"],
    "inference.classifier": ["Classifier"],
    "inference.members": ["Member"],
    "models.anfis.network": ["ANFIS", "ANFISNetwork", "ANFISRegressor"],
    "models.art.estimator": ["FuzzyART"],
    "models.baselines.networks": ["LinearNetwork", "NeighboursNetwork", "SVMNetwork"],
    "models.baselines.probe": ["Probe"],
    "models.mil": ["AttentionPool"],
    "models.bp.network": ["BPNetwork"],
    "models.familiarity": ["Familiarity"],
    "models.fcm.estimator": ["FuzzyCMeans"],
    "models.fcm.swarm": ["Swarm"],
    "models.finder.network": ["Finder"],
    "models.resnet.network": ["ImageNetwork"],
    "models.unet.network": ["UNet"],
    "segmentation.cells.outliner": ["CellOutliner"],
    "segmentation.cells.trained": ["TrainedOutliner"],
    "segmentation.fuzzy": ["ARTSegmenter", "FCMSegmenter"],
    "segmentation.regions.baselines": ["KMeansSegmenter", "OtsuSegmenter", "WatershedSegmenter"],
}
_HOMES = {name: module for module, names in _REGISTERED.items() for name in names}


def registered(name: str) -> Any:
    if name not in _HOMES:
        raise CytolabError(f"no model is registered as {name}; upgrade cytolab, or add it in models/saving.py")
    return getattr(import_module(f"cytolab.{_HOMES[name]}"), name)


def pack(value: Any) -> Any:
    if isinstance(value, Saveable):
        kind = registered(type(value).__name__).__name__
        state = value.state_dict() if hasattr(value, "state_dict") else None
        return {"_kind": kind, "settings": pack(value.settings), "state": pack(state)}
    if isinstance(value, dict):
        return {key: pack(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [pack(item) for item in value]
    return value.detach().cpu() if isinstance(value, torch.Tensor) else value


def unpack(value: Any) -> Any:
    if isinstance(value, list):
        return [unpack(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "_kind" not in value:
        return {key: unpack(item) for key, item in value.items()}
    built = registered(value["_kind"])(**unpack(value["settings"]))
    if value["state"] is not None:
        built.load_state_dict(value["state"])
    return built.eval() if isinstance(built, torch.nn.Module) else built


def digest(model: Any) -> str:
    """Equal for models with equal settings and weights, for use as a cache's key."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict | list):
            return [plain(item) for item in (map(list, value.items()) if isinstance(value, dict) else value)]
        return xxhash.xxh3_64_hexdigest(value.flatten().view(torch.uint8).numpy()) if torch.is_tensor(value) else value

    return xxhash.xxh3_64_hexdigest(repr(plain(pack(model))).encode())


def write_tensors(content: object, path: Path) -> None:
    # Through memory, because torch reports a full disk as an obscure RuntimeError.
    buffer = io.BytesIO()
    torch.save(content, buffer)
    with atomic(path) as draft:
        draft.write_bytes(buffer.getbuffer())


def read_checkpoint(path: Path) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            if not archive.testzip():  # torch does not check its own checksums
                return torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # the unpickler raises every kind of error
        pass
    raise CytolabError(f"the checkpoint {path} is damaged; delete it, and that model is trained from the start")


def save(model: Saveable, path: Path | str) -> None:
    write_tensors({"format_version": FORMAT_VERSION, "model": pack(model)}, Path(path))


def load(path: Path | str) -> Any:
    if not Path(path).is_file():
        raise CytolabError(f"{path} does not exist; give the path of a saved model")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
        version = content["format_version"]
    except Exception:  # the unpickler raises every kind of error on other files
        raise CytolabError(f"{path} is damaged or not a cytolab model; copy it again, or train it again") from None
    if version > FORMAT_VERSION:
        raise CytolabError(f"{path} has format {version}, and this cytolab reads {FORMAT_VERSION}; upgrade cytolab")
    return unpack(_from_format_1(content["model"]) if version == 1 else content["model"])


def _from_format_1(value: Any) -> Any:
    """It named each part by its module's path and then its class."""
    if isinstance(value, dict):
        return {key: item.rpartition(".")[2] if key == "_kind" else _from_format_1(item) for key, item in value.items()}
    return [_from_format_1(item) for item in value] if isinstance(value, list) else value
