"""`model.inputs` and its settings, to what a network is fed."""

from omegaconf import DictConfig

from ..data.inputs import Columns, Inputs, Measurements, Pixels
from ..data.samples import Samples
from ..errors import CytolabError
from .settings import plain


def make_inputs(cfg: DictConfig, model: DictConfig, train: Samples) -> Inputs:
    allowed = ["pixels"] if "backbone" in model else ["measurements", "embeddings"]
    if model.inputs not in allowed:
        raise CytolabError(f"model={model.name} cannot take {model.inputs}; set model.inputs to {' or '.join(allowed)}")
    return _KINDS[model.inputs](cfg, model, train)


def refuse_leaking_segmenter(cfg: DictConfig, splits: dict[int, Samples]) -> None:
    """A segmenter outlines the cells that it learnt from better than it will outline new ones."""
    if not cfg.features.segmenter:
        return
    from ..segmentation.cells.trained import load_outliner

    learnt = load_outliner(cfg.features.segmenter, "features.segmenter").trained_on
    for fold, samples in splits.items():
        if seen := (samples.table["digest"].isin(learnt) & (samples.table["part"] == "test")).sum():
            raise CytolabError(
                f"the segmenter in {cfg.features.segmenter} was trained on {seen} test cells of fold {fold}, which "
                f"leaks; train it with the same data and fold={fold}, or on other data"
            )


def _pixels(cfg: DictConfig, model: DictConfig, train: Samples) -> Pixels:
    from ..models.resnet.backbones import patch_side

    return Pixels.suited_to(train, model.size, cfg.data.zoom, patch_side(model.backbone))


def _measurements(cfg: DictConfig, model: DictConfig, train: Samples) -> Inputs:
    if train.values is not None:
        return Columns(train.columns)
    from ..features.measuring import Measurer
    from ..segmentation.cells.outliner import CellOutliner
    from ..segmentation.cells.trained import load_outliner

    settings = cfg.features
    if settings.masks == "given" and (bare := train.table["mask"].isna()).any():
        raise CytolabError(f"{train.table['path'][bare.idxmax()]} has no mask; add it, or set features.masks=auto")
    segmenter = load_outliner(settings.segmenter, "features.segmenter") if settings.segmenter else None
    outliner = segmenter or CellOutliner(settings.stain)
    return Measurements(Measurer(settings.set, settings.masks, outliner, settings.pixel_size))


def _embeddings(cfg: DictConfig, model: DictConfig, train: Samples) -> Inputs:
    from ..features.embeddings import Embeddings

    settings = cfg.embeddings
    pixels = _pixels(cfg, settings, train)
    weights, arguments = settings.weights or True, settings.backbone_arguments and plain(settings.backbone_arguments)
    reading = {name: settings[name] for name in ("views", "readout", "depth")}
    return Embeddings.pretrained(pixels, settings.backbone, weights=weights, arguments=arguments, **reading)


_KINDS = {"pixels": _pixels, "measurements": _measurements, "embeddings": _embeddings}
