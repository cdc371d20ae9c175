"""Settings, to the objects that they describe."""

import os
from dataclasses import fields
from pathlib import Path
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import UNSAFE_DISABLE_EXECUTION_CHECKS, get_class, instantiate
from omegaconf import DictConfig, OmegaConf

from ..data.classes import Vocabulary
from ..data.data_sets import DataSet
from ..data.samples import Samples
from ..errors import CytolabError
from ..training.run_folder import new_name

_RESERVED = ("name", "workflow", "inputs")
_SHARED_OUTPUT = "CYTOLAB_LEADER_OUTPUT"


def plain(settings: DictConfig) -> dict[str, Any]:
    container: Any = OmegaConf.to_container(settings, resolve=True)
    return container


def build(settings: Any) -> Any:
    """Makes an object of each `_target_`. These are the user's own settings, so what they name may run."""
    return instantiate(settings, _convert_="all", _execution_whitelist_=UNSAFE_DISABLE_EXECUTION_CHECKS)


def build_model(model: DictConfig) -> Any:
    try:
        return build({key: value for key, value in plain(model).items() if key not in _RESERVED})
    except InstantiationException as error:
        if isinstance(error.__cause__, CytolabError):
            raise error.__cause__ from None
        raise CytolabError(
            f"model={model.get('name')} refuses its settings ({error.__cause__}); correct them"
        ) from None


def build_data(data: DictConfig) -> DataSet:
    settings = plain(data)
    vocabulary = Vocabulary(**{field.name: settings.pop(field.name) for field in fields(Vocabulary)})
    for key in ("zoom", "feature_set", "stain", "pixel_size"):  # these are for a model's inputs
        del settings[key]
    return get_class(settings.pop("_target_"))(**settings, vocabulary=vocabulary)


def load_splits(cfg: DictConfig, labelled: bool = True) -> dict[int, Samples]:
    """For each fold to test, all the cells with their `part`."""
    from ..data import splits

    samples = splits.assign_folds(build_data(cfg.data).load(labelled), cfg.split.seed)
    return {fold: splits.split(samples, fold, **plain(cfg.split)) for fold in splits.chosen_folds(samples, cfg.fold)}


def trainer_arguments(cfg: DictConfig) -> dict[str, Any]:
    """What the user set of `trainer.*`; the rest is left to the model."""
    return {key: value for key, value in build(plain(cfg.trainer)).items() if value is not None}


def run_path(cfg: DictConfig, following: bool = False) -> Path:
    """The run's folder. The processes that a distributed run starts inherit the name that it made up."""
    named = cfg.output or (following and os.environ.get(_SHARED_OUTPUT))
    folder = Path(named).expanduser() if named else new_name(cfg.model.name, cfg.data.name)
    os.environ[_SHARED_OUTPUT] = str(folder)
    return folder
