"""A command's words, to its settings."""

import difflib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
from hydra.errors import ConfigCompositionException, HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from .errors import CytolabError, some_of

SWEEP_FLAGS = ("-m", "--multirun")
_GROUPS = {"model", "data", "trainer", "experiment", "search", "cluster", "model/loss"}
# Settings whose value is one path or name, whatever characters it holds.
_LITERAL = re.compile(r"root|labels|input|output|run|truth|masks|segmenter|weights|groups|source|marks|\w+_column")
_PLAIN = re.compile(r"[\w\-+./:*@$%?| ]*", re.ASCII)


def wants_sweep(words: list[str]) -> bool:
    return any(word in SWEEP_FLAGS or word.startswith("cluster=") for word in words)


def compose(verb: str, words: list[str], complete: bool = True) -> DictConfig:
    overrides = [quoted(word) for word in words]
    with explained(verb, words):
        cfg = _compose(verb, overrides)
        OmegaConf.to_container(cfg, resolve=True)
        if values := [word.partition("=")[0] for word in words if word.partition("=")[0] not in _GROUPS]:
            _check_types(cfg, _defaults(verb, words), values)
    if complete and (missing := sorted(OmegaConf.missing_keys(cfg))):
        raise CytolabError(f"cytolab {verb} needs {' and '.join(missing)}; add {' '.join(f'{k}=...' for k in missing)}")
    return cfg


def quoted(word: str, sweeping: bool = False) -> str:
    """Hydra's grammar stumbles over spaces, brackets, commas and other scripts in paths and class names."""
    key, equals, value = word.partition("=")
    if not equals and not word.startswith("~"):
        raise CytolabError(f"'{word}' is not a setting; write key=value, with quotes around a path that has spaces")
    if key == "model.loss":  # a choice of file, which Hydra writes with a slash
        key = "model/loss"
    if not value or value == "null" or value[0] in "'\"" or "${" in value:
        return key + equals + value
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
    with hydra.initialize_config_module("cytolab.conf"):
        return hydra.compose(verb, overrides)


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


def _in_quotes(text: str) -> str:
    return "'" + re.sub(r"(\\*)('|$)", lambda end: end[1] * 2 + ("\\'" if end[2] else ""), text) + "'"
