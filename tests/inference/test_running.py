import threading

import numpy as np
import pandas as pd
import pytest
import torch

from cytolab import load
from cytolab.errors import CytolabError
from cytolab.hardware import best_device
from cytolab.models.batching import run_in_batches
from cytolab.models.resnet.network import ImageNetwork

CPU = torch.device("cpu")


@pytest.mark.parametrize("threads", [1, 3])
def test_many_images_get_the_networks_own_answers_in_order(threads, monkeypatch):
    monkeypatch.setattr("cytolab.models.batching._BATCH_VALUES", {"cpu": 2 * 32 * 32 * 3})
    torch.manual_seed(0)
    network = ImageNetwork("resnet18", 0, 32, views=2).eval()
    images = np.random.default_rng(0).integers(256, size=(9, 32, 32, 3), dtype=np.uint8)
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        found = run_in_batches(network, images, CPU)
        assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    np.testing.assert_allclose(found, network(torch.from_numpy(images)).detach(), atol=1e-4)


def test_images_for_a_gpu_are_decoded_on_several_threads_and_stay_in_order(monkeypatch):
    images, together = np.arange(8 * 3, dtype=np.uint8).reshape(8, 1, 1, 3), threading.Barrier(2, timeout=20)

    class Store:
        shape = images.shape

        def __len__(self):
            return len(images)

        def __getitem__(self, rows):
            together.wait()
            return images[rows]

    monkeypatch.setattr("cytolab.models.batching._BATCH_VALUES", {"cuda": 6})
    monkeypatch.setattr("cytolab.models.batching.usable_cores", lambda: 2)
    monkeypatch.setattr(torch, "tensor", lambda batch, device: torch.from_numpy(batch))
    monkeypatch.setattr(torch.nn.Module, "to", lambda module, device: module)
    found = run_in_batches(torch.nn.Flatten(), Store(), torch.device("cuda"))
    np.testing.assert_array_equal(found, images.reshape(8, 3))


@pytest.mark.parametrize("present", ["cuda", "mps", None])
def test_the_accelerator_is_the_one_asked_for_or_an_error(present, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: present == "cuda")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: present == "mps")
    assert (best_device().type, best_device("cpu").type) == (present or "cpu", "cpu")
    for asked in ("gpu", "cuda", "mps"):
        if present and asked in ("gpu", present):
            assert best_device(asked).type == present
        else:
            with pytest.raises(CytolabError, match=f"{asked}, but PyTorch finds no such device"):
                best_device(asked)
    with pytest.raises(CytolabError, match="auto, cpu, gpu, cuda, mps"):
        best_device("tpu")


def test_quick_answers_give_the_exact_calls_in_fewer_looks_whatever_the_batch(resnet_run, cells, monkeypatch):
    model, images, looks = load(resnet_run), sorted(cells.glob("*/*[0-9].png")), []
    look = ImageNetwork.look
    monkeypatch.setattr(
        ImageNetwork, "look", lambda own, batch, view=0: looks.append(len(batch)) or look(own, batch, view)
    )
    quick = model.predict(images)
    assert len(images) <= sum(looks) < 3 * len(images)
    alone = pd.concat(
        [model.predict(images[start : start + 5]) for start in range(0, len(images), 5)], ignore_index=True
    )
    pd.testing.assert_frame_equal(alone, quick, atol=1e-5)
    model.exact = True
    exact = model.predict(images)
    assert (exact[["predicted", "flagged"]] == quick[["predicted", "flagged"]]).all(axis=1).mean() > 0.98


def test_folded_batch_norms_change_no_answer():
    torch.manual_seed(0)
    network, images = ImageNetwork("resnet18", 0, 32), torch.randint(256, (4, 32, 32, 3), dtype=torch.uint8)
    network.train()(images)
    quick = network.eval().hastened(torch.float32)
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in quick.modules())
    torch.testing.assert_close(quick.look(images)[1], network(images), atol=1e-4, rtol=1e-4)
