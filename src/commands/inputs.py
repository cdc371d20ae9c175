"""`model.inputs` and its settings, to what a network is fed."""

from omegaconf import DictConfig

from ..data.samples import Samples
from ..errors import CytolabError
from ..inference.inputs import Columns, Inputs, Joined, Measurements, Pixels


def make_inputs(cfg: DictConfig, model: DictConfig, train: Samples) -> Inputs:
    kinds = input_kinds(model)
    parts = [part for kind in kinds for part in _KINDS[kind](cfg, model, train)]
    return parts[0] if len(parts) == 1 else Joined(parts)


def input_kinds(model: DictConfig) -> list[str]:
    kinds = model.get("inputs", "measurements")
    kinds = [kinds] if isinstance(kinds, str) else list(kinds)
    allowed = {"pixels"} if "backbone" in model else {"measurements", "embeddings"}
    if not kinds or not allowed.issuperset(kinds):
        raise CytolabError(
            f"model={model.name} cannot take {kinds}; set model.inputs to {' or '.join(sorted(allowed))}"
        )
    return kinds


def _pixels(cfg: DictConfig, model: DictConfig, train: Samples) -> list[Inputs]:
    return [Pixels.suited_to(train, model.size)]


def _measurements(cfg: DictConfig, model: DictConfig, train: Samples) -> list[Inputs]:
    if train.values is not None:
        return [Columns(train.columns)]
    from ..features.measuring import Measurer

    return [Measurements(Measurer(cfg.features.set, cfg.features.masks, None, cfg.features.pixel_size))]


def _embeddings(cfg: DictConfig, model: DictConfig, train: Samples) -> list[Inputs]:
    from ..inference.embeddings import Embeddings

    settings = cfg.embeddings
    return [
        Embeddings.pretrained(
            Pixels.suited_to(train, settings.size, zoom), settings.backbone, settings.weights or True, settings.views
        )
        for zoom in settings.zooms
    ]


_KINDS = {"pixels": _pixels, "measurements": _measurements, "embeddings": _embeddings}
