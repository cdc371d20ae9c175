import copy

import pytest
import timm
import torch
from torch import nn

from cytolab.models.resnet.winograd import WinogradConv2d, fixed_weights, use_winograd


@pytest.mark.parametrize("side", [2, 3, 4, 6])
@pytest.mark.parametrize("seed", range(4))
def test_values_and_gradients_equal_torchs_at_any_shape(side, seed):
    torch.manual_seed(10 * side + seed)
    count, height, width = torch.randint(1, 26, (3,)).tolist()
    layer = WinogradConv2d(5, 7, 3, padding=1, bias=seed % 2 == 0)
    maps, slopes = torch.randn(count, 5, height, width, requires_grad=True), torch.randn(count, 7, height, width)
    ours, theirs = (
        (result, *torch.autograd.grad(result, (maps, layer.weight), slopes))
        for result in (layer.by_tiles(maps, side), nn.functional.conv2d(maps, layer.weight, layer.bias, padding=1))
    )
    for found, expected in zip(ours, theirs, strict=True):
        assert (found - expected).abs().max() < 1e-4 * expected.abs().max()


def test_it_is_used_for_small_maps_of_many_channels_alone():
    wide, narrow = WinogradConv2d(128, 128, 3, padding=1), WinogradConv2d(8, 8, 3, padding=1)
    assert wide.tile_side(torch.empty(32, 128, 12, 12)) == 6
    assert wide.tile_side(torch.empty(1, 128, 200, 200)) is narrow.tile_side(torch.empty(32, 8, 12, 12)) is None


def test_other_convolutions_are_left_as_they_are():
    others = [{"stride": 2}, {"groups": 2}, {"dilation": 2}, {"padding_mode": "reflect"}]
    network = nn.Sequential(*(nn.Conv2d(8, 8, 3, padding=1, **other) for other in others), nn.Conv2d(8, 8, 3))
    use_winograd(network)
    assert {type(layer) for layer in network} == {nn.Conv2d}


@torch.no_grad()
def test_a_resnet_answers_as_timms_also_after_its_weights_change():
    torch.manual_seed(0)
    plain, images = timm.create_model("resnet18", zero_init_last=False).eval(), torch.randn(8, 3, 64, 64)
    ours = copy.deepcopy(plain)
    use_winograd(ours)
    for _ in range(2):
        with fixed_weights(ours):
            torch.testing.assert_close(ours(images), plain(images), atol=1e-3, rtol=1e-3)
            assert ours.layer2[1].conv1.kept_filters
        plain.layer2[1].conv1.weight.neg_()
        ours.load_state_dict(plain.state_dict())
