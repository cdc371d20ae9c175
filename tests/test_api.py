"""cytolab from Python."""

import json
import re
import subprocess
import sys
from pathlib import Path

import albumentations as A
import lightning
import numpy as np
import pandas as pd
import pytest
import timm
import torch
from hydra import initialize_config_module
from PIL import Image
from torch import nn

import cytolab
from cytolab import CytolabError
from cytolab.defaults import defaults

TINY = {"model.backbone": "test_resnet", "model.pretrained": False, "model.size": 32, "model.batch_size": 16}
QUICK = {"trainer.max_epochs": 3, "trainer.accelerator": "cpu", "report": False}


@pytest.fixture(scope="module")
def listed(cells):
    table = pd.read_csv(cells / "labels.csv")
    return table.assign(image=[cells / name for name in table["image"]])


@pytest.fixture(scope="module")
def arrays(listed):
    return np.stack([Image.open(path) for path in listed["image"]])


def probabilities(table):
    return table.filter(regex="^p_").to_numpy()


def test_python_files_python_arrays_and_the_command_train_the_same_model(
    request, tiny, cells, listed, arrays, tmp_path
):
    request.getfixturevalue("cytolab")("train", *tiny, f"output={tmp_path}/command")
    settings = TINY | QUICK
    from_files = cytolab.train("resnet_weighted", "tct", cells, tmp_path / "it's a, [run]", settings=settings)
    given = {"images": arrays, "labels": listed["label"], "groups": listed["group"].to_numpy()}
    from_arrays = cytolab.train("resnet_weighted", "tct", output=tmp_path / "arrays", settings=settings, **given)
    expected = cytolab.load(tmp_path / "command").predict(arrays)
    assert from_files.predict(arrays).equals(expected) and from_arrays.predict(arrays).equals(expected)


FORMS = {
    "paths": lambda x, paths: paths,
    "strings": lambda x, paths: np.array([str(path) for path in paths]),
    "list": lambda x, paths: list(x),
    "pil": lambda x, paths: [Image.fromarray(image).convert("RGBA") for image in x],
    "rgba": lambda x, paths: np.concatenate([x, np.full_like(x[..., :1], 255)], 3),
    "floats": lambda x, paths: x / 255,
    "integers": lambda x, paths: x.astype(int),
    "tensor": lambda x, paths: torch.tensor(x),
    "channels first": lambda x, paths: (torch.tensor(x).permute(0, 3, 1, 2) / 255).requires_grad_(),
    "frame of paths": lambda x, paths: pd.DataFrame({"Image": paths}, index=[9, 8, 7, 6]),
    "frame of arrays": lambda x, paths: pd.DataFrame({"image": list(x)}),
    "generator": lambda x, paths: iter(x),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_images_gives_the_files_answers_in_the_order_given(resnet_run, listed, arrays, form):
    model, paths = cytolab.load(resnet_run), listed["image"][[3, 0, 2, 3]].tolist()
    expected = np.vstack([probabilities(model.predict(path)) for path in paths])
    found = model.predict(FORMS[form](arrays[[3, 0, 2, 3]], paths))
    np.testing.assert_allclose(probabilities(found), expected, atol=1e-5)


def test_one_image_needs_no_list(resnet_run, arrays):
    model = cytolab.load(resnet_run)
    for image in (arrays[0], Image.fromarray(arrays[0]), torch.tensor(arrays[0]).permute(2, 0, 1)):
        assert model.predict(image).equals(model.predict(arrays[:1]))
    assert len(model.predict(arrays[0, ..., 0])) == 1 and len(model.predict(arrays[:5, ..., 0])) == 5


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ([], "no images"),
        (7, "image 0 is a int"),
        (np.zeros((2, 9, 9, 7)), r"image 0 is a ndarray \(9, 9, 7\)"),
        (torch.randn(1, 3, 9, 9), "unnormalised"),
        (np.full((9, 9), np.nan), "missing values"),
        (pd.DataFrame({"area": [1]}), "column called image"),
        (["gone.png"], "gone.png does not exist"),
    ],
)
def test_what_is_no_image_is_named(resnet_run, images, message):
    with pytest.raises(CytolabError, match=message):
        cytolab.load(resnet_run).predict(images)


def test_embeddings_are_what_the_head_sees(resnet_run, arrays):
    model = cytolab.load(resnet_run)
    (member,), vectors = model.members, model.embed(arrays[:6])
    framed = torch.tensor(np.stack([member.inputs.frame(image) for image in arrays[:6]]))
    torch.testing.assert_close(member.network.head(torch.tensor(vectors)), member.network(framed))


def test_models_that_measure_take_arrays_and_those_of_tables_take_rows(listed, arrays, table, tmp_path):
    numbers = torch.arange(96) % 4
    model = cytolab.train("knn", images=arrays, labels=numbers, output=tmp_path / "measured")
    blank = np.full_like(arrays[0], 255)
    assert model.predict([arrays[1], blank])["predicted"].tolist() == ["1", "not scored"]
    assert np.isnan(model.embed([arrays[1], blank])).all(1).tolist() == [False, True]
    path = table[1].partition("=")[2]
    with initialize_config_module("cytolab.conf"):  # as in a user's own Hydra application
        model = cytolab.train("svm", root=path, output=tmp_path / "table", settings={"data.merge": {"low": "high"}})
    rows = pd.read_csv(path)[model.columns].to_numpy()
    np.testing.assert_array_equal(probabilities(model.predict(rows)), probabilities(model.predict(path)))
    assert model.classes.names == ["high", "normal"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "give labels="),
        ({"labels": ["a"]}, "96 images and 1 labels"),
        ({"labels": ["a", "b"] * 48, "groups": [None] * 96}, "row 0, column group is empty"),
        ({"labels": ["a", "b"] * 48, "settings": {"model.kk": 1}}, "did you mean model.k"),
        ({"labels": ["a", "b"] * 48, "root": "cells"}, "leave one out"),
    ],
)
def test_bad_arguments_are_named(arrays, tmp_path, given, message):
    with pytest.raises(CytolabError, match=message):
        cytolab.train("knn", images=arrays, output=tmp_path / "run", **given)


def test_an_own_backbone_and_pipeline_train_and_the_model_opens_without_them(cells, arrays, tmp_path):
    class Net(nn.Sequential):
        pass

    backbone, seen, epochs = Net(nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU()), [], []
    before = backbone[0].weight.clone()
    pipeline = A.Compose([A.HorizontalFlip(), A.Lambda(image=lambda image, **_: seen.append(1) or image)])
    callback = lightning.pytorch.callbacks.LambdaCallback(on_train_epoch_end=lambda *_: epochs.append(1))
    own = {"model.backbone": backbone, "model.augmentation": pipeline, "trainer.callbacks": [callback], "report": True}
    model = cytolab.train("resnet", "tct", cells, tmp_path / "run", settings=QUICK | own)
    assert len(seen) >= 3 * 32 and len(epochs) == 3 and torch.equal(backbone[0].weight, before)
    assert model.embed(arrays[:2]).shape == (2, 8)
    command = [sys.executable, "-m", "cytolab", "predict", "run=run", f"input={cells}", "output=p.csv"]
    subprocess.run(command, cwd=tmp_path, check=True)
    tested = pd.read_csv(tmp_path / "run/predictions.csv")
    again = tested[["image"]].merge(pd.read_csv(tmp_path / "p.csv"))
    np.testing.assert_allclose(probabilities(again), probabilities(tested), atol=1e-5)


def test_an_own_backbone_and_pipeline_from_yaml(request, tiny, tmp_path):
    A.save(A.Compose([A.InvertImg(p=1)]), tmp_path / "saved.yaml", "yaml")
    backbone = "model.backbone={_target_:torch.nn.Conv2d,in_channels:3,out_channels:5,kernel_size:3}"
    results = []
    for place, pipeline in enumerate([tmp_path / "saved.yaml", "[{_target_:albumentations.InvertImg,p:1}]", "null"]):
        run = tmp_path / str(place)
        request.getfixturevalue("cytolab")("train", *tiny, backbone, f"model.augmentation={pipeline}", f"output={run}")
        results.append((run / "predictions.csv").read_text())
    assert results[0] == results[1] != results[2] and cytolab.load(run).members[0].network.width == 5


@pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")
def test_the_examples_of_the_manual_run(cells, listed, arrays, tmp_path, monkeypatch):
    """As written, but for a small backbone in place of the one that downloads."""
    create = timm.create_model

    def small(name, *_, **options):
        return create("test_resnet", **options | {"pretrained": False, "pretrained_cfg_overlay": None})

    monkeypatch.setattr(timm, "create_model", small)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_cells").symlink_to(cells)
    page = (Path(__file__).parents[1] / "docs/python.md").read_text()
    names = {"arrays": arrays, "labels": listed["label"].tolist(), "patients": listed["group"].tolist()}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    assert len(names["table"]) == len(names["vectors"]) == 96
    assert json.loads((tmp_path / "runs/b/metrics.json").read_text())["groups"] < 4
    assert names["module"].hparams["batch_size"] == defaults("model/resnet")["batch_size"]
