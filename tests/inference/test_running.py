import numpy as np
import pytest
import torch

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
