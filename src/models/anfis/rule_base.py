"""Where an ANFIS's rules come from: fuzzy c-means, a grid, or an expert's file. All work on scaled inputs."""

import itertools
import re
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from torch import Tensor

from ...data.classes import spelling_key
from ...errors import CytolabError, some_of
from ..fcm.algorithm import count_distinct, fuzzy_c_means
from ..tabular.scaling import Scaler, thinned
from .network import ANY_TERM

MOST_CONDITIONS = 2**20
"""Rules × inputs. Beyond it, even a pass over a few rows takes gigabytes."""
_SAMPLE_ROWS = 10_000
_OVERLAP = 1.25  # a term's width, over a row's usual distance from the nearest centre
_ROWS_PER_CONSEQUENT = 10
_LEVELS = {1: ["any"], 2: ["low", "high"], 3: ["low", "medium", "high"]}


@dataclass(frozen=True)
class RuleBase:
    """The first four are as in `ANFIS`. `conclusions` maps a rule to the classes that an expert gave it."""

    premises: Tensor
    centres: Tensor
    widths: Tensor
    slopes: Tensor | None = None
    term_names: list[list[str]] | None = None
    conclusions: dict[int, list[int]] | None = None


def clustered_rules(scaled: Tensor, rules: int | None, seed: int) -> RuleBase:
    """A rule for each cluster, with terms of its own. By default there are 2 to 12, as many as the rows can support."""
    sample = thinned(scaled, _SAMPLE_ROWS)
    if rules is None:
        supported = round(len(scaled) / (_ROWS_PER_CONSEQUENT * (scaled.shape[1] + 1)))
        rules = count_distinct(sample, min(max(supported, 2), 12))
    if (distinct := count_distinct(sample, rules)) < rules:
        raise CytolabError(f"{rules} rules need as many different rows, and there are {distinct}; set fewer rules")
    # With m above about 1 + 2/inputs, all centres can fall on the grand mean (Yu, Cheng and Huang 2004).
    m = 1 + min(1, max(2 / sample.shape[1], 0.02))
    centres = fuzzy_c_means(sample[None], None, rules, m, seed=seed, tol=0.02, max_iter=15).centres[0].float()
    reach = torch.cdist(sample, centres).amin(1).square().mean().sqrt().clamp(min=0.1)
    premises = torch.arange(rules)[:, None].expand_as(centres)
    return RuleBase(premises, centres, (_OVERLAP * reach).expand_as(centres))


def grid_rules(scaled: Tensor, terms: int) -> RuleBase:
    """A rule for every combination of evenly spaced terms. Constant inputs take no part."""
    low, high = scaled.amin(0), scaled.amax(0)
    varying = int((high > low).sum())
    if (rules := terms**varying) * scaled.shape[1] > MOST_CONDITIONS:
        count = f"{terms}^{varying}" + f" = {rules:,}" * (rules < 10**18) if varying < 1000 else f"{terms}^{varying}"
        raise CytolabError(
            f"a grid of {terms} terms on {varying} inputs has {count} rules, too many for memory; "
            "use model.source=fcm, or fewer inputs"
        )
    choices = [range(terms) if varies else [ANY_TERM] for varies in (high > low).tolist()]
    centres, widths = _spread(low, high, terms)
    names = _LEVELS.get(terms) or [f"level {level + 1} of {terms}" for level in range(terms)]
    return RuleBase(torch.tensor(list(itertools.product(*choices))), centres, widths, None, [names] * len(low))


def _spread(low: Tensor, high: Tensor, terms: int) -> tuple[Tensor, Tensor]:
    """Centres from `low` to `high`, and widths at which neighbouring bells cross at a half."""
    places = torch.linspace(0, 1, terms) if terms > 1 else torch.tensor([0.5])
    centres = low + (high - low) * places[:, None]
    return centres, torch.where(high > low, (high - low) / (2 * max(terms - 1, 1)), 1).expand_as(centres)


def expert_rules(source: str, scaled: Tensor, scaler: Scaler, names: list[str], classes: list[Any]) -> RuleBase:
    """Reads a file of named terms and rules, or one of the files that come with cytolab."""
    content = _read(source)
    aliases = content["aliases"]
    terms = {
        _places(source, "input", name, names, aliases)[0]: _named(source, name, given)
        for name, given in content["terms"].items()
    }
    shape = max(map(len, terms.values())), len(names)
    centres, widths, slopes = torch.zeros(shape), torch.ones(shape), torch.full(shape, torch.nan)
    for column, described in terms.items():
        if not (gain := float(scaler.gain[column])):
            raise CytolabError(f"{source}: {names[column]} is the same in all training rows; take it out of the rules")
        low, high = thinned(scaled, _SAMPLE_ROWS)[:, column].quantile(torch.tensor([0.1, 0.9]))
        spread = _spread(low[None], high[None], len(described))
        centres[: len(described), column], widths[: len(described), column] = spread[0][:, 0], spread[1][:, 0]
        for term, given in enumerate(described.values()):
            if "centre" in given:
                centres[term, column] = (given["centre"] - scaler.offset[column]) * gain
            if "width" in given:
                widths[term, column] = given["width"] * gain
            slopes[term, column] = given.get("slope", torch.nan)
    term_names = [list(terms.get(column, ())) for column in range(len(names))]
    premises = torch.full((len(content["rules"]), len(names)), ANY_TERM)
    conclusions = {}
    for number, rule in enumerate(content["rules"]):
        where = f"{source}, rule {number + 1}"
        if not (isinstance(rule, dict) and rule.keys() <= {"if", "then"} and isinstance(rule.get("if"), dict)):
            raise CytolabError(f"{where} is malformed; write it as {{if: {{INPUT: TERM}}, then: CLASS}}")
        for name, term in rule["if"].items():
            column = _places(where, "input", name, names, aliases)[0]
            premises[number, column] = _places(where, f"term of {name}", term, term_names[column], {})[0]
        if "then" in rule:
            conclusions[number] = _places(where, "class", rule["then"], classes, aliases)
    given_slopes = None if slopes.isnan().all() else slopes
    return RuleBase(premises, centres, widths, given_slopes, term_names, conclusions)


def _read(source: str) -> dict[str, Any]:
    path = Path(source).expanduser()
    shipped = files("cytolab.conf") / "rules" / f"{source}.yaml"
    if not (path.is_file() or shipped.is_file()):
        raise CytolabError(f"{source} is not a file of rules; set model.source to fcm, grid, thesis or a YAML file")
    try:
        # Everything is read as text, or YAML would take the terms `no` and `off` for booleans.
        content = yaml.load((path if path.is_file() else shipped).read_text("utf-8"), yaml.BaseLoader)
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise CytolabError(f"{source} is not YAML ({' '.join(str(error).split())}); correct it") from None
    for key, kind in (("terms", dict), ("rules", list)):
        if not (isinstance(content, dict) and isinstance(content.get(key), kind) and content[key]):
            raise CytolabError(f"{source} has no {key}; give it `terms` for each input, and a list of `rules`")
    aliases = content.setdefault("aliases", {})
    if content.keys() != {"terms", "rules", "aliases"}:
        raise CytolabError(f"{source} has the keys {some_of(content)}; use only terms, rules and aliases")
    if not (isinstance(aliases, dict) and all(isinstance(others, list) for others in aliases.values())):
        raise CytolabError(f"{source}: the aliases are malformed; write each as NAME: [OTHER, OTHER]")
    return content


def _named(source: str, name: str, terms: Any) -> dict[str, dict[str, float]]:
    """One input's terms, from a list of names or a mapping from names to parameters."""
    try:
        listed = terms if isinstance(terms, dict) else dict.fromkeys(terms if isinstance(terms, list) else ())
        named = {term: {key: float(value) for key, value in (given or {}).items()} for term, given in listed.items()}
    except AttributeError, TypeError, ValueError:
        named = {}
    if not named or not all(
        np.isfinite(value) and (key == "centre" or (key in ("width", "slope") and value > 0))
        for given in named.values()
        for key, value in given.items()
    ):
        raise CytolabError(
            f"{source}: the terms of {name} are malformed; list their names from low to high, or give each a centre, "
            "and a width and slope above 0"
        )
    return named


def _places(where: str, kind: str, name: object, known: list[Any], aliases: dict[str, list[str]]) -> list[int]:
    """Where the name is, or else its aliases. Spelling is free, and a unit in brackets may be left out."""
    bare = [re.sub(r"\s*[(\[].*[)\]]$", "", str(each)) for each in known]
    spellings: list[list[str]] = [[str(name)], aliases.get(str(name), [])]
    for wanted, spelt in itertools.product(spellings, (known, bare)):
        keys = {spelling_key(each) for each in wanted}
        if places := [place for place, each in enumerate(spelt) if spelling_key(each) in keys]:
            return places
    remedy = f"use one of {some_of(known, 25)}" if known else "add it under `terms`"
    raise CytolabError(f"{where}: there is no {kind} called '{name}'; {remedy}")
