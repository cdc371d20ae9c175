"""Settings: composed from conf/ and from a command's words or Python's values, and built into objects."""

import copy
import difflib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from numbers import Real
from operator import getitem
from pathlib import Path
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import (
    ConfigCompositionException,
    HydraException,
    InstantiationException,
    MissingConfigException,
    OverrideParseException,
)
from hydra.utils import UNSAFE_DISABLE_EXECUTION_CHECKS, get_class, instantiate
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from .errors import CytolabError, some_of

SWEEP_FLAGS = ("-m", "--multirun")
_GROUPS = {"model", "data", "trainer", "experiment", "search", "cluster", "model/loss"}
# Settings whose value is one path or name, whatever characters it holds.
_LITERAL = re.compile(
    r"root|labels|input|output|run|truth|masks|segmenter|finder|weights|groups|source|marks|\w+_(column|pattern)"
)
_QUOTES = "'\""
_PLAIN = re.compile(r"[\w\-+./:*@$%?| ]*", re.ASCII)


def wants_sweep(words: list[str]) -> bool:
    return any(word in SWEEP_FLAGS or word.startswith("cluster=") for word in words)


def compose(verb: str, words: list[str], complete: bool = True, ready: bool = False) -> DictConfig:
    """`ready` words are in Hydra's grammar already."""
    overrides = [re.sub(r"^model.loss=", "model/loss=", word) if ready else quoted(word) for word in words]
    with explained(verb, words):
        cfg = _compose(verb, overrides)
        OmegaConf.to_container(cfg, resolve=True)
        if values := [word.partition("=")[0] for word in overrides if not _is_group(word.partition("=")[0])]:
            _check_types(cfg, _defaults(verb, words), values)
    if complete and (missing := sorted(OmegaConf.missing_keys(cfg))):
        raise CytolabError(f"cytolab {verb} needs {' and '.join(missing)}; add {' '.join(f'{k}=...' for k in missing)}")
    return cfg


def configure(values: Mapping[str, Any], verb: str = "train") -> tuple[DictConfig, dict[str, Any]]:
    """A verb's settings, from Python's values. Objects are set apart by key, and described in their place."""
    words, objects = [], {}
    for key, value in values.items():
        try:
            words.append(f"{key}={value if _is_group(key) and value else _written(value)}")
        except TypeError:
            objects[key] = value
            words.append(f"{key}={_written(f'<{type(value).__qualname__}>')}")
    return compose(verb, words, ready=True), objects


def plain(settings: DictConfig, objects: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """With `objects` back in their places."""
    container: Any = OmegaConf.to_container(settings, resolve=True)
    for key, value in (objects or {}).items():
        *homes, name = key.lstrip("+").split(".")
        reduce(getitem, homes, container)[name] = value
    return container


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def build(settings: Any) -> Any:
    """Makes an object of each `_target_`. These are the user's own settings, so whatever they name may run."""
    if isinstance(settings, list):
        return [build(item) for item in settings]
    if not isinstance(settings, dict):
        return settings
    if "_target_" not in settings:
        return {key: build(value) for key, value in settings.items()}
    try:
        return instantiate(settings, _convert_="all", _execution_whitelist_=UNSAFE_DISABLE_EXECUTION_CHECKS)
    except InstantiationException as error:
        if isinstance(error.__cause__, CytolabError):
            raise error.__cause__ from None
        cause = " ".join(str(error.__cause__ or error).split())
        raise CytolabError(f"{settings['_target_']} cannot be built ({cause}); correct its settings") from None


def build_model(model: Mapping[str, Any], **arguments: Any) -> Any:
    """From the plain settings of a file in conf/model/."""
    own = {key: value for key, value in model.items() if key not in ("_target_", "name", "workflow", "inputs")}
    try:
        return get_class(model["_target_"])(**build(own), **arguments)
    except TypeError as error:
        raise CytolabError(f"model={model['name']} refuses its settings ({error}); correct them") from None


def quoted(word: str, sweeping: bool = False) -> str:
    """Hydra's grammar stumbles over spaces, brackets, commas and other scripts in paths and class names."""
    key, equals, value = word.partition("=")
    if not equals and not word.startswith("~"):
        raise CytolabError(f"'{word}' is not a setting; write key=value, with quotes around a path that has spaces")
    if key == "model.loss":  # a choice of file, which Hydra writes with a slash
        key = "model/loss"
    if not value or value == "null" or value[0] in _QUOTES or "${" in value:
        return key + equals + value
    if key.lstrip("+") in ("data.root", "data.labels") and re.fullmatch(r"\[.*\]", value) and not Path(value).exists():
        items = (item.strip() for item in value[1:-1].split(","))
        return (
            f"{key}=[{','.join(item if item[:1] in _QUOTES or item == 'null' else _in_quotes(item) for item in items)}]"
        )
    if _LITERAL.fullmatch(key.rpartition(".")[2].lstrip("+")):
        several = sweeping and key != "output" and not Path(value).expanduser().exists()
        return f"{key}={','.join(map(_in_quotes, value.split(',') if several else [value]))}"
    if re.fullmatch(r"(range|choice|glob)\(.*\)", value) or "'" in value or '"' in value:
        return f"{key}={value}"
    if key.endswith("merge") and value.startswith("{"):  # Hydra cannot quote a key, so it becomes a list of pairs
        value = "[" + ",".join(f"[{pair.replace(':', ',', 1)}]" for pair in value.strip("{}").split(",")) + "]"

    def protected(token: re.Match[str]) -> str:
        text = token[0].strip()
        return text if _PLAIN.fullmatch(text) and not re.fullmatch(r"0\d+", text) else _in_quotes(text)

    return f"{key}={re.sub(r'[^][{},]+', protected, value)}"


@contextmanager
def explained(verb: str, words: list[str]) -> Iterator[None]:
    """Hydra's errors, as one line with the remedy."""
    try:
        yield
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        remedy = f"choose one of {', '.join(error.options)}" if error.options else "see --help"
        raise CytolabError(f"there is no {group.replace('/', '.')} called '{name}'; {remedy}") from None
    except OverrideParseException as error:
        raise CytolabError(f"cannot read the setting {error.override}; write key=value, with lists as [a,b]") from None
    except (HydraException, OmegaConfBaseException) as error:
        message = " ".join(str(error).split())
        unknown = re.search(r"Could not override '([^']+)'", message)
        if unknown and isinstance(error, ConfigCompositionException):
            known = list(_keys(OmegaConf.to_container(_defaults(verb, words))))
            near = difflib.get_close_matches(unknown[1], known, 3, 0.7)
            remedy = f"did you mean {some_of(near)}?" if near else "add --cfg to the command without it to list them"
            raise CytolabError(f"cytolab {verb} has no setting {unknown[1]} here; {remedy}") from None
        if ambiguous := re.search(r"Ambiguous value for argument '(.+?)' ", message):
            raise CytolabError(
                f"{ambiguous[1]} has several values; add -m to sweep them, or write a list as [a,b]"
            ) from None
        raise CytolabError(f"the settings cannot be put together ({message}); see --help") from None


def _compose(verb: str, overrides: list[str]) -> DictConfig:
    outer = copy.copy(GlobalHydra.instance())  # the caller may be a Hydra application
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_module("cytolab.conf"):
            return hydra.compose(verb, overrides)
    finally:
        GlobalHydra.set_instance(outer)


def _is_group(key: str) -> bool:
    return key.partition("@")[0].lstrip("+").replace(".", "/") in _GROUPS


def _defaults(verb: str, words: list[str]) -> DictConfig:
    """The settings that the chosen model, data and presets have before any value is changed."""
    groups = [quoted(word).partition(",")[0] for word in words if quoted(word).partition("=")[0] in _GROUPS]
    try:
        return _compose(verb, groups)
    except ConfigCompositionException:  # the verb has no such group
        return _compose(verb, [])


def _check_types(cfg: DictConfig, defaults: DictConfig, keys: list[str]) -> None:
    for key in keys:
        usual, given = (
            OmegaConf.select(settings, key.lstrip("+~"), throw_on_missing=False) for settings in (defaults, cfg)
        )
        if isinstance(usual, bool) and not isinstance(given, bool | None):
            raise CytolabError(f"{key} is '{given}'; set it to true or false")
        if type(usual) in (int, float) and key != "fold" and isinstance(given, str) and given != "auto":
            raise CytolabError(f"{key} is '{given}'; set it to a number, such as {usual}")


def _keys(settings: Any, prefix: str = "") -> Iterator[str]:
    for key, value in settings.items():
        yield f"{prefix}{key}"
        if isinstance(value, dict):
            yield from _keys(value, f"{prefix}{key}.")


def _written(value: Any) -> str:
    """In Hydra's grammar, which cannot quote a key: a mapping with other keys than words becomes a list of pairs."""
    if isinstance(value, str | os.PathLike):
        return _in_quotes(os.fspath(value))
    if isinstance(value, Mapping) and all(str(key).isascii() and str(key).isidentifier() for key in value):
        return "{" + ",".join(f"{key}:{_written(item)}" for key, item in value.items()) + "}"
    if isinstance(value, Mapping | list | tuple):
        return "[" + ",".join(map(_written, value.items() if isinstance(value, Mapping) else value)) + "]"
    if value is None or isinstance(value, Real):
        return "null" if value is None else str(value)
    raise TypeError(value)


def _in_quotes(text: str) -> str:
    return "'" + re.sub(r"(\\*)('|$)", lambda end: end[1] * 2 + ("\\'" if end[2] else ""), text) + "'"
