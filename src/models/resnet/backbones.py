"""timm backbones and their pretrained weights."""

import logging
import re
import sys
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import timm
from torch import nn

from ...errors import CytolabError, some_of
from . import weights as weight_files

# The hub's client reports each retry; one error line says all that is needed.
logging.getLogger("huggingface_hub").setLevel(logging.ERROR)

_HUB = ("hf-hub:", "hf_hub:")
type Weights = bool | str | Path
"""A file or a run, or whether to take the hub's."""


def resolve(name: str) -> tuple[str, dict[str, Any]]:
    """The architecture and its arguments, which build a backbone again with no network."""
    if name.startswith(_HUB):
        try:
            _, architecture, arguments = timm.models.load_model_config_from_hf(name.partition(":")[2])
        except KeyError:
            raise CytolabError(f"{name} is not a timm model; choose one that is, or give it as an nn.Module") from None
        except Exception as error:
            raise _unreachable(name, error) from None
        return architecture, arguments
    if not timm.is_model(name) or ("." in name and name not in timm.list_pretrained()):
        similar = timm.list_pretrained(f"{name[:6]}*") or ["resnet18.tv_in1k", "resnet50.a1_in1k"]
        raise CytolabError(f"timm has no backbone called {name}; choose one such as {some_of(similar, 4)}")
    return name, {}


def patch_side(backbone: str | nn.Module) -> int:
    """Of a transformer, which drops whatever is left over at an image's edge; 1 for other backbones."""
    if isinstance(backbone, nn.Module):
        sides: list[Any] = [getattr(part, "patch_size", None) for part in backbone.modules()]
        sides = [side[0] if isinstance(side, tuple | list) else side for side in sides]
        return next((side for side in sides if isinstance(side, int)), 1)
    architecture, arguments = resolve(backbone)
    named = re.search(r"_patch(\d+)", architecture)
    return arguments.get("patch_size", int(named[1]) if named else 1)


def create(name: str, size: int, arguments: dict[str, Any], weights: Weights = False) -> Any:
    """A backbone that gives one vector an image. It gets only timm's own weights here, and others from `fill`."""
    pretrained = weights is True and not name.startswith(_HUB)
    options: dict[str, Any] = {"pretrained": pretrained, "num_classes": 0, **arguments}
    if pretrained and (file := _downloaded(name)):
        options["pretrained_cfg_overlay"] = {"file": file, "custom_load": False}
    try:
        try:
            return timm.create_model(name, **{**options, "img_size": size})
        except TypeError:  # convolutional networks take any size
            return timm.create_model(name, **options)
    except Exception as error:  # timm and the hub's client have many errors of their own
        given = f"the arguments {arguments}" if arguments else "no arguments"
        remedy = "correct backbone_arguments or size"
        if not pretrained:
            cause = first_line(error)
            raise CytolabError(f"{name} cannot be built for {size} pixels with {given} ({cause}); {remedy}") from None
        create(name, size, arguments)
        if "size mismatch" in str(error):
            raise CytolabError(f"the pretrained weights of {name} do not fit it with {given}; {remedy}") from None
        if "No pretrained weights" in str(error):
            raise CytolabError(f"timm has no weights for {name}; set weights to a file, or pretrained=false") from None
        raise _unreachable(name, error) from None


def fill(kept: nn.Module, backbone: str | nn.Module, size: int, arguments: dict[str, Any], weights: Weights) -> None:
    """Gives the layers that are kept of a backbone the weights of a file, a run or an `hf-hub:` model."""
    if weights and weights is not True:
        source, tensors = str(weights), weight_files.read(weights)
    elif weights and isinstance(backbone, str) and backbone.startswith(_HUB):
        try:
            source, tensors = "the hub's file", timm.models.load_state_dict_from_hf(backbone.partition(":")[2])
        except Exception as error:
            raise _unreachable(backbone, error) from None
    else:
        return
    whole = create(backbone, size, arguments) if isinstance(backbone, str) else backbone

    def convert(state: weight_files.State) -> weight_files.State:
        family = sys.modules[type(whole).__module__]
        # timm would also stretch the patches of another backbone to fit.
        patches = {key: state[key] for key in state if key.endswith("patch_embed.proj.weight")}
        return family.checkpoint_filter_fn(dict(state), whole) | ({} if "patch_size" in arguments else patches)

    if reason := weight_files.load(kept, whole, tensors, convert):
        raise CytolabError(
            f"{source} does not fit {name_of(backbone)} ({reason}); "
            "set backbone, backbone_arguments, readout and depth to those that it was made with"
        )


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


def fold_batch_norms(backbone: nn.Module) -> None:
    """In a ResNet each follows its convolution, which can do its work. The backbone must be in eval mode."""
    for block in list(backbone.modules()) if type(backbone) is timm.models.ResNet else ():
        for (first, convolution), (second, norm) in pairwise(list(block.named_children())):
            if type(convolution) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(block, first, nn.utils.fuse_conv_bn_eval(convolution, norm))
                setattr(block, second, nn.Identity())


def name_of(backbone: object) -> str:
    return backbone if isinstance(backbone, str) else f"the backbone {type(backbone).__name__}"


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__


def _downloaded(name: str) -> str | None:
    """The hub is not asked about weights that are here: a compute node would wait for its answer."""
    from huggingface_hub import try_to_load_from_cache

    config = timm.get_pretrained_cfg(name)
    file = config and config.hf_hub_id and try_to_load_from_cache(config.hf_hub_id, "model.safetensors")
    return file if isinstance(file, str) else None


def _unreachable(name: str, error: Exception) -> CytolabError:
    return CytolabError(
        f"the pretrained weights of {name} cannot be downloaded ({type(error).__name__}); check the network, run "
        "`cytolab fetch` where there is one, or set model.weights (embeddings.weights) to a local file"
    )
