"""timm backbones and their pretrained weights."""

import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import timm
from torch import nn

from ...errors import CytolabError, some_of

# The hub's client reports each retry; one error line says all that is needed.
logging.getLogger("huggingface_hub").setLevel(logging.ERROR)


def resolve(name: str) -> tuple[str, dict[str, Any]]:
    """The architecture and its arguments, which build a backbone again with no network."""
    if name.startswith(("hf-hub:", "hf_hub:")):
        try:
            _, architecture, arguments = timm.models.load_model_config_from_hf(name.partition(":")[2])
        except Exception as error:
            raise _unreachable(name, error) from None
        return architecture, arguments
    if not timm.is_model(name) or ("." in name and name not in timm.list_pretrained()):
        similar = timm.list_pretrained(f"{name[:6]}*") or ["resnet18.tv_in1k", "resnet50.a1_in1k"]
        raise CytolabError(f"timm has no backbone called {name}; choose one such as {some_of(similar, 4)}")
    return name, {}


def patch_side(name: str) -> int:
    """Of a transformer, which drops whatever is left over at an image's edge; 1 for other backbones."""
    architecture, arguments = resolve(name)
    named = re.search(r"_patch(\d+)", architecture)
    return arguments.get("patch_size", int(named[1]) if named else 1)


def create(name: str, size: int, arguments: dict[str, Any], weights: bool | str = False) -> Any:
    """A backbone that gives one vector an image. `weights` is a file, or whether to take the hub's."""
    options: dict[str, Any] = {"pretrained": bool(weights), "num_classes": 0, **arguments}
    if file := _weights_file(name, weights):
        options["pretrained_cfg_overlay"] = {"file": file, "custom_load": False}
    try:
        try:
            return timm.create_model(name, **cast(dict[str, Any], options | {"img_size": size}))
        except TypeError:  # convolutional networks take any size
            return timm.create_model(name, **options)
    except Exception as error:  # the hub's client and the file readers have many errors of their own
        if isinstance(weights, str):
            raise CytolabError(f"{weights} does not hold weights for {name}; give a file saved from it") from None
        if weights:
            raise _unreachable(name, error) from None
        raise


def freeze(backbone: Any, stages: int) -> list[nn.Module]:
    """Fixes the weights of the first `stages` stages, the stem being one, and gives their layers."""
    if not stages or not hasattr(backbone, "group_matcher"):
        return []

    def early(grouped: Callable[..., Any]) -> list[Any]:
        groups = grouped(backbone, backbone.group_matcher(coarse=True), return_values=True)
        return [part for stage, parts in groups.items() if stage < min(stages, len(groups) - 1) for part in parts]

    for parameter in early(timm.models.group_parameters):  # a transformer's position table belongs to no layer
        parameter.requires_grad_(False)
    return early(timm.models.group_modules)


def _weights_file(name: str, weights: bool | str) -> str | None:
    if isinstance(weights, str):
        if not Path(weights).expanduser().is_file():
            raise CytolabError(f"{weights} does not exist; set weights to a file of timm weights for {name}")
        return str(Path(weights).expanduser())
    config = timm.get_pretrained_cfg(name) if weights and ":" not in name else None
    if config is None or not config.hf_hub_id:
        return None
    from huggingface_hub import try_to_load_from_cache

    # The hub is not asked about weights that are here: a compute node would wait for its answer.
    file = try_to_load_from_cache(config.hf_hub_id, "model.safetensors")
    return file if isinstance(file, str) else None


def _unreachable(name: str, error: Exception) -> CytolabError:
    return CytolabError(
        f"the pretrained weights of {name} cannot be downloaded ({type(error).__name__}); check the network, run "
        "`cytolab fetch` where there is one, or set model.weights (embeddings.weights) to a local file"
    )
