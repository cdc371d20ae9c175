import numpy as np
import pytest
import timm
import torch

from cytolab.data.feeding.framing import Frame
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


def test_the_embedding_is_the_mean_over_the_views_of_bytes_or_floats():
    network = ImageNetwork("test_resnet", 3, 64, views=8).eval()
    torch.nn.init.normal_(network.head.weight)
    floats = network.normalise(images())
    turned = [side.rot90(turns, (2, 3)) for side in (floats, floats.flip(3)) for turns in range(4)]
    expected = torch.stack([network.backbone(view) for view in turned]).mean(0)
    for given in (images(), floats):
        torch.testing.assert_close(network.embed(given), expected)
        torch.testing.assert_close(network(given), network.head(expected))
    with pytest.raises(CytolabError, match="N×3×H×W floats"):
        network(images().float())


def test_the_backbone_can_be_traced():
    network = ImageNetwork("test_resnet", 0, 64).eval()
    floats = network.normalise(images())
    torch.testing.assert_close(torch.fx.symbolic_trace(network.backbone)(floats), network(images()))
    assert {type(layer) for layer in network.modules() if isinstance(layer, torch.nn.Conv2d)} == {torch.nn.Conv2d}


@pytest.mark.parametrize("readout", ["backbone", "cell"])
@pytest.mark.parametrize(
    ("backbone", "arguments"),
    [
        ("coat_lite_tiny", {"embed_dims": [16, 16, 16, 16], "serial_depths": [1, 1, 1, 1]}),
        ("pit_ti_224", {"base_dims": [4, 4, 4], "depth": [1, 1, 1]}),
        ("xcit_nano_12_p16_224", {"embed_dim": 32, "depth": 2}),
        ("crossvit_tiny_240", {"embed_dim": [12, 24], "depth": [[1, 1, 0]]}),
        ("swin_tiny_patch4_window7_224", {"embed_dim": 12, "depths": [1, 1, 1, 1]}),
        ("test_vit", {"reg_tokens": 4}),
    ],
)
def test_grad_cam_works_on_backbones_of_every_build(backbone, arguments, readout):
    torch.manual_seed(0)
    network = ImageNetwork(backbone, 2, 96, arguments=arguments, readout=readout).eval()
    *_, weights, _ = network.head.parameters()
    weights.data = torch.randn(weights.shape[1]) * torch.tensor([[1], [-1]])
    heat = network.evidence(images(1, 96).expand(2, -1, -1, -1), torch.tensor([0, 1]))
    assert heat.shape == (2, 96, 96) and heat.min() >= 0 and heat.max() == 1


@pytest.mark.parametrize("layout", ["channels first", "channels last", "tokens"])
def test_grad_cam_is_on_the_bright_patch_in_any_layout(layout):
    class Arranged(torch.nn.Module):
        def forward(self, pixels):
            maps = torch.nn.functional.avg_pool2d(pixels, 8).relu().repeat(1, 2, 1, 1)
            tokens = torch.cat([maps.mean((2, 3))[:, None], maps.flatten(2).mT], 1)
            return {"channels first": maps, "channels last": maps.permute(0, 2, 3, 1), "tokens": tokens}[layout]

    network, image = ImageNetwork(Arranged(), 2, 64).eval(), torch.zeros(1, 64, 64, 3, dtype=torch.uint8)
    torch.nn.init.ones_(network.head.weight)
    image[0, 8:16, 48:56] = 255
    row, column = divmod(network.evidence(image, torch.tensor([1])).argmax().item(), 64)
    assert 8 <= row < 16 and 48 <= column < 56
