import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from hydra.utils import get_method

from cytolab import CytolabError
from cytolab.commands.classify import member_configs
from cytolab.commands.main import choices
from cytolab.commands.settings import build_data, build_model
from cytolab.config import compose

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("choice", [f"{group}={name}" for group in ("model", "experiment") for name in choices(group)])
def test_every_model_and_preset_builds(choice):
    cfg = compose("train", [choice])
    assert callable(get_method(cfg.model.workflow))
    assert all(callable(build_model(member)) for member in member_configs(cfg).values())


@pytest.mark.parametrize("name", choices("data"))
def test_every_data_set_builds(name):
    assert build_data(compose("train", [f"data={name}"]).data).name == name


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
