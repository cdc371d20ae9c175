import numpy as np
import pytest
import timm
import torch

from cytolab.data.framing import Frame
from cytolab.errors import CytolabError
from cytolab.models import saving
from cytolab.models.resnet.backbones import patch_side
from cytolab.models.resnet.network import ImageNetwork

BACKBONES = ["test_resnet", "test_vit", "test_convnext", "test_efficientnet", "test_byobnet"]


def images(count=3, size=64):
    return torch.randint(256, (count, size, size, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("depth", [1.0, 0.6])
@pytest.mark.parametrize("backbone", BACKBONES)
def test_any_backbone_is_read_at_any_depth_and_saved_whole(backbone, depth, tmp_path):
    network = ImageNetwork(backbone, 3, 64, readout="cell", depth=depth)
    torch.nn.init.normal_(network.head[1].weight)
    network.train()(images()).square().sum().backward()
    # DDP refuses a network with weights that take no part.
    assert [name for name, weights in network.named_parameters() if weights.grad is None] == []
    saving.save(network, tmp_path / "network.pt")
    torch.testing.assert_close(saving.load(tmp_path / "network.pt")(images()), network.eval()(images()))
    assert network.evidence(images(), torch.tensor([0, 1, 2])).shape == (3, 64, 64)


def test_less_depth_keeps_fewer_weights():
    whole, half = (ImageNetwork("test_vit", 0, 64, readout="cell", depth=depth).backbone for depth in (1.0, 0.5))
    assert len(half.blocks) == len(whole.blocks) // 2


def test_the_readout_equals_a_plain_loop():
    network = ImageNetwork("test_resnet", 0, 64, readout="cell").eval()
    stages = network.backbone.forward_intermediates(network.normalise(images(1)), intermediates_only=True)
    expected = []
    for maps in stages[2:]:
        side, places, weights = maps.shape[2], [], []
        for row in range(side):
            for column in range(side):
                place = maps[0, :, row, column]
                places.append((place - place.mean()) / (place.var(correction=0) + 1e-5).sqrt())
                squared = ((row + 0.5) / side - 0.5) ** 2 + ((column + 0.5) / side - 0.5) ** 2
                weights.append(torch.tensor(-squared / (2 * 0.17**2)).exp())
        expected += [sum(places) / len(places), sum(w * p for w, p in zip(weights, places, strict=True)) / sum(weights)]
    torch.testing.assert_close(network(images(1))[0], torch.cat(expected), atol=1e-4, rtol=0)


def test_frozen_stages_of_a_transformer_include_its_position_table():
    network = ImageNetwork("test_vit", 2, 64)
    network.freeze(2)
    trained = {
        name.split(".")[:2][-1] for name, weights in network.backbone.named_parameters() if weights.requires_grad
    }
    assert "1" in trained and not trained & {"pos_embed", "cls_token", "proj", "0"}


@pytest.mark.parametrize("settings", [{"readout": "middle"}, {"readout": "cell", "depth": 0}, {"depth": 0.5}])
def test_impossible_readouts_are_refused(settings):
    with pytest.raises(CytolabError, match="set it to"):
        ImageNetwork("test_resnet", 2, 64, **settings)


def test_a_backbone_without_stages_is_read_whole_and_cannot_be_cut(monkeypatch):
    monkeypatch.delattr(timm.models.ResNet, "prune_intermediate_layers")
    network = ImageNetwork("test_resnet", 0, 64, readout="cell").eval()
    torch.testing.assert_close(network(images()), network.backbone(network.normalise(images())))
    with pytest.raises(CytolabError, match="set depth to 1"):
        ImageNetwork("test_resnet", 0, 64, readout="cell", depth=0.5)


@pytest.mark.parametrize(("backbone", "size"), [("vit_small_patch14_dinov2.lvd142m", 98), ("resnet18", 96)])
def test_the_default_size_is_a_whole_number_of_patches(backbone, size):
    assert Frame.suited_to(np.full(9, 100), patch=patch_side(backbone)).size == size
