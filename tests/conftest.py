import os
from pathlib import Path

import pytest

# Test processes share the cores; more threads each would only fight.
os.environ["OMP_NUM_THREADS"] = "1"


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
