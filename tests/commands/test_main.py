import subprocess
import sys
import tomllib
from pathlib import Path
from pkgutil import resolve_name

import pytest

from cytolab import CytolabError
from cytolab.commands.main import choices
from cytolab.config import build_model, compose, plain
from cytolab.data.classes import Classes
from cytolab.data.data_sets import DataSet
from cytolab.training.workflow import Workflow
from cytolab.training.workflows.classification import members_of

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("choice", [f"{group}={name}" for group in ("model", "experiment") for name in choices(group)])
def test_every_model_and_preset_builds(choice):
    cfg = compose("train", [choice])
    assert issubclass(resolve_name(cfg.model.workflow), Workflow)
    for member in members_of(plain(cfg.model)).values():
        kind = resolve_name(member["_target_"])
        small = {"backbone": "test_resnet", "pretrained": False} if "backbone" in member else {}
        classes = {"classes": Classes(["a", "b"], ["a"], [0, 1], [[0, 1], [1, 0]])} if hasattr(kind, "setup") else {}
        assert isinstance(build_model(member | small, **classes if member["name"] != "unet" else {}), kind)


@pytest.mark.parametrize("name", choices("data"))
def test_every_data_set_builds(name):
    assert DataSet.of(plain(compose("train", [f"data={name}"]).data)).name == name


@pytest.mark.parametrize("path", ["a b/c,d (1) [2]", "细胞/tế bào", "it's", "2024", "x=y", "C:\\cells\\", "{a}:b*"])
def test_any_path_passes_the_command_line(path):
    assert compose("predict", [f"run={path}", "input=x", "output=y"]).run == path


def test_a_missing_setting_and_an_unknown_verb_are_named(cytolab):
    with pytest.raises(CytolabError, match="needs input and output"):
        cytolab("predict", "run=x")
    with pytest.raises(CytolabError, match="no command 'trian'"):
        cytolab("trian")


@pytest.mark.parametrize(("word", "answer"), [("--help", "resnet_weighted"), ("sed=1", "did you mean seed")])
def test_help_and_slips_are_answered_without_the_heavy_imports(word, answer):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", ROOT / "train.py", word], capture_output=True, text=True
    )
    assert answer in result.stdout + result.stderr
    assert not {line.split()[-1] for line in result.stderr.splitlines()} & {"torch", "pandas", "numpy"}


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {".".join(["cytolab", *path.parent.relative_to(ROOT / "src").parts]) for path in ROOT.glob("src/**/*.py")}
    assert set(listed) == found | {"cytolab.conf"}
