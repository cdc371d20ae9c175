"""A backbone's weights from a file of any make: all that it needs, or a refusal."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch import Tensor, nn

from ...errors import CytolabError, some_of

type State = dict[str, Tensor]

# A file may have any head, or none.
_HEAD = re.compile(r"(head|fc|classif|last_linear|aux|Aux|norm\.)")
_OPTIONAL = re.compile(r"^fc_norm\.|num_batches_tracked$")
_CHUNK = re.compile(r"^blocks\.\d+\.(?=\d+\.)")  # DINOv2 groups its blocks for sharding


class _Ignored:
    """Stands in for each class that a checkpoint names beside its tensors, so that none of their code runs."""

    def __init__(self, *arguments: object) -> None: ...

    def __setstate__(self, state: object) -> None: ...


def read(source: str | Path) -> State:
    """Every tensor of a file or a run, named by the keys that lead to it."""
    path = Path(source).expanduser()
    if path.is_dir():
        if folds := sorted(file.parent for file in path.glob("fold*/model.pt")):
            raise CytolabError(f"{source} has a model for each fold; set weights to one of them, such as {folds[0]}")
        path /= "model.pt"
    if not path.is_file():
        raise CytolabError(f"{path} does not exist; set weights to a finished run, a checkpoint or a file of weights")
    try:
        if path.suffix == ".safetensors":
            from safetensors.torch import load_file

            return load_file(path)
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        with torch.serialization.safe_globals([(_Ignored, name) for name in named]):
            tensors = dict(_tensors(torch.load(path, map_location="cpu", weights_only=True)))
    except Exception:  # the readers raise every kind of error on other files
        raise CytolabError(
            f"{path} is damaged, or cannot be read without running its code; "
            "copy it again, or save its state_dict with today's torch.save"
        ) from None
    # An ensemble's frozen embeddings must not stand in for its trained backbone.
    trained = {key: tensor for key, tensor in tensors.items() if ".settings.inputs." not in key}
    return trained if any(".state.backbone." in key for key in trained) else tensors


def load(kept: nn.Module, whole: nn.Module, tensors: State, convert: Callable[[State], State]) -> str | None:
    """Fills `kept`, which is `whole` or its first layers. If nothing in `tensors` fits, says why not.

    `convert` turns the weights of a backbone's own authors, or those for another size of image, into timm's.
    """
    own, known = kept.state_dict(), whole.state_dict()
    needed = {key: tensor.shape for key, tensor in own.items() if not _OPTIONAL.search(key)}
    names = {_flat(key) for key in [*known, *own, *dict(whole.named_buffers())]}
    chunked = any(map(_CHUNK.match, known))

    def misfit(state: State) -> str | None:
        shapes = {_flat(key): tensor.shape for key, tensor in state.items()}
        for key, shape in needed.items():
            if (given := shapes.get(_flat(key), shape)) != shape:
                return f"its {key} is {list(given)}, not {list(shape)}"
        if missing := [key for key in needed if _flat(key) not in shapes]:
            return f"it lacks {some_of(missing, 2)}"
        inside = [key for key in state if any(hasattr(part, key.partition(".")[0]) for part in (whole, kept))]
        spare = [key for key in inside if _flat(key) not in names and not (_HEAD.match(key) or _OPTIONAL.search(key))]
        return f"it also has {some_of(spare, 2)}" if spare else None

    reasons = []
    for prefix in _likely_prefixes(tensors, list(needed)):
        state = {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}
        state = state if chunked else {_CHUNK.sub("blocks.", key): tensor for key, tensor in state.items()}
        if (reason := misfit(state)) or "register_tokens" in state:
            with contextlib.suppress(Exception):  # converters raise every kind of error on other backbones' weights
                reason = misfit(state := convert(state))
        if not reason:
            state = {_flat(key): tensor for key, tensor in state.items()}
            kept.load_state_dict({key: state.get(_flat(key), tensor) for key, tensor in own.items()})
            return None
        reasons.append(reason)
    return reasons[0]


def _tensors(content: object, name: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(content, Tensor):
        yield name[1:].replace("_orig_mod.", ""), content  # torch.compile's wrapper
    elif isinstance(content, dict | list | tuple):
        for key, item in content.items() if isinstance(content, dict) else enumerate(content):
            yield from _tensors(item, f"{name}.{key}")


def _likely_prefixes(tensors: State, needed: list[str]) -> list[str]:
    """Of equals, a teacher or moving average comes first."""
    wanted = set(map(_flat, needed))
    cuts = [(key[: dot.end()], key[dot.end() :]) for key in tensors for dot in re.finditer(r"^|\.", key)]
    sizes = Counter(prefix for prefix, _ in cuts)
    matches = Counter(prefix for prefix, rest in cuts if _flat(rest) in wanted)

    def merit(prefix: str) -> tuple[int, bool]:
        return matches[prefix], bool(re.search(r"teacher|(\b|_)ema(\b|_)", prefix))

    large = [prefix for prefix, size in sizes.items() if 4 * size >= len(needed)]
    return sorted(large or [""], key=merit, reverse=True)


def _flat(key: str) -> str:
    """A backbone that gives its stages calls stages.0 stages_0."""
    return key.replace(".", "_")
