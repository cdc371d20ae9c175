"""Saving models as tensors and plain values, so that opening one runs no code."""

import io
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
import xxhash

from ..errors import CytolabError
from ..storage import atomic

FORMAT_VERSION = 1


class Saveable:
    """An object that `type(self)(**self.settings)` builds again, followed by `load_state_dict` if it has one.

    Settings are plain values, tensors, other Saveables, and lists and dicts of those. Class names and settings are
    part of the file format.
    """

    settings: dict[str, Any]


def pack(value: Any) -> Any:
    if isinstance(value, Saveable):
        kind = f"{type(value).__module__}.{type(value).__name__}".removeprefix("cytolab.")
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
    module, _, name = value["_kind"].rpartition(".")
    kind = getattr(import_module(f"cytolab.{module}"), name)
    if not issubclass(kind, Saveable):
        raise TypeError(f"{value['_kind']} is not a model")
    built: Any = kind(**unpack(value["settings"]))
    if value["state"] is not None:
        built.load_state_dict(value["state"])
    return built.eval() if isinstance(built, torch.nn.Module) else built


def digest(model: Saveable) -> str:
    """Equal for models with equal settings and weights, for use as a cache's key."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict | list):
            return [plain(item) for item in (map(list, value.items()) if isinstance(value, dict) else value)]
        return xxhash.xxh3_64_hexdigest(value.contiguous().numpy().data) if torch.is_tensor(value) else value

    return xxhash.xxh3_64_hexdigest(repr(plain(pack(model))).encode())


def write_tensors(content: object, path: Path) -> None:
    # Through memory, because torch reports a full disk as an obscure RuntimeError.
    buffer = io.BytesIO()
    torch.save(content, buffer)
    with atomic(path) as draft:
        draft.write_bytes(buffer.getbuffer())


def save(model: Saveable, path: Path | str) -> None:
    write_tensors({"format_version": FORMAT_VERSION, "model": pack(model)}, Path(path))


def load_folds(run: Path) -> list[Any]:
    """The model in a file or a run folder; for a `fold=all` run, each fold's."""
    files = [run] if run.is_file() else sorted(run.glob("fold*/model.pt")) or [run / "model.pt"]
    return [load(file) for file in files]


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
    return unpack(content["model"])
