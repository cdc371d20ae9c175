import os
from pathlib import Path

import pytest

# Test processes share the cores; more threads each would only fight.
os.environ["OMP_NUM_THREADS"] = "1"
pytest_plugins = ["tests.simulated_device"]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["CYTOLAB_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    if "CYTOLAB_TEST_DATA" not in os.environ:
        pytest.skip("CYTOLAB_TEST_DATA is not set")
    return Path(os.environ["CYTOLAB_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def cytolab():
    """Runs the real command in this process. Bad input raises CytolabError."""
    from cytolab.commands.main import run

    return lambda *arguments: run([str(argument) for argument in arguments])


@pytest.fixture(scope="session")
def cells(tmp_path_factory):
    """96 generated cells in 12 groups, with masks and a labels.csv. Copy it before changing it."""
    from cytolab.data.demo import write_cells

    folder = tmp_path_factory.mktemp("data") / "cells"
    write_cells(folder, 96)
    return folder


@pytest.fixture(scope="session")
def tiny(cells):
    """Settings for a ResNet that trains on `cells` in a second and needs no network."""
    network = ["model.backbone=test_resnet", "model.pretrained=false", "model.size=32", "model.batch_size=16"]
    return [
        "data=tct",
        f"data.root={cells}",
        *network,
        "trainer.max_epochs=3",
        "trainer.accelerator=cpu",
        "report=false",
    ]


@pytest.fixture(scope="session")
def resnet_run(cytolab, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "resnet"
    cytolab("train", *tiny, "trainer.max_epochs=8", "model.lr=0.01", "report=true", f"output={folder}")
    return folder


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    """Settings for a table of 300 rows in 60 groups, whose three classes overlap."""
    import numpy as np
    import pandas as pd

    random, grade = np.random.default_rng(0), np.arange(300) % 3
    columns = {name: grade + random.normal(0, 0.7, 300) for name in ("area", "darkness", "roundness")}
    labels = np.array(["normal", "low", "high"])[grade]
    path = tmp_path_factory.mktemp("data") / "table.csv"
    pd.DataFrame({"id": range(300), "label": labels, "group": np.arange(300) // 5, **columns}).to_csv(path, index=False)
    return ["data=table", f"data.root={path}", "report=false"]
