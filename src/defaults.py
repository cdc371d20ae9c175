"""Each default stands once, in conf/. Classes that can also be built from Python read theirs there."""

from functools import cache
from importlib.resources import files
from typing import Any

import yaml


@cache
def defaults(name: str) -> dict[str, Any]:
    """The settings that one file spells out, such as "model/resnet"."""
    return yaml.safe_load((files("cytolab.conf") / f"{name}.yaml").read_text(encoding="utf-8"))
