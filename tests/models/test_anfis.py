import itertools

import numpy as np
import pytest
import torch
from torch import nn

from cytolab.models.anfis.network import ANFIS, ANY_TERM, anfis_head

KINDS = [("bell", False), ("gaussian", False), ("gaussian", True)]


def random_layer(membership, fixed_slope, order):
    torch.manual_seed(0)
    layer = ANFIS(3, 2, 4, order, membership, terms=2, fixed_slope=fixed_slope).double()
    layer.premises.copy_(torch.tensor([[0, 1, 0], [1, 1, ANY_TERM], [0, 0, 1], [ANY_TERM, 0, 1]]))
    for weights in layer.parameters():
        if weights.requires_grad:
            nn.init.normal_(weights, std=0.5)
    return layer


@pytest.mark.parametrize(("kind", "order"), list(itertools.product(KINDS, [0, 1])))
def test_layer_is_the_five_layers_written_out(kind, order):
    layer, x = random_layer(*kind, order), np.random.default_rng(0).normal(size=(5, 3))
    c, log_a, log_b, consequents = (weights.detach().numpy() for weights in layer.parameters())
    for row, found in zip(x, layer(torch.tensor(x)).detach().numpy(), strict=True):
        power = (((row - c) / np.exp(log_a)) ** 2) ** np.exp(log_b)
        membership = 1 / (1 + power) if kind[0] == "bell" else np.exp(-power)
        firing = [np.prod([membership[t, i] for i, t in enumerate(rule) if t >= 0]) for rule in layer.premises.tolist()]
        outputs = np.array([*row, 1] if order else [1]) @ consequents
        np.testing.assert_allclose(found, firing @ outputs / sum(firing), atol=1e-12)


@pytest.mark.parametrize(("kind", "order"), list(itertools.product(KINDS, [0, 1])))
def test_gradients_match_finite_differences(kind, order):
    layer = random_layer(*kind, order)
    learnt = {name: weights for name, weights in layer.named_parameters() if weights.requires_grad}

    def outputs(x, *weights):
        return torch.func.functional_call(layer, dict(zip(learnt, weights, strict=True)), x)

    assert torch.autograd.gradcheck(outputs, (torch.randn(4, 3).double().requires_grad_(), *learnt.values()))


@pytest.mark.parametrize(("kind", "inputs"), list(itertools.product(KINDS, [20, 500])))
def test_the_nearest_rule_wins_where_the_product_would_underflow(kind, inputs):
    layer = ANFIS(inputs, 2, 2, membership=kind[0], fixed_slope=kind[1])
    with torch.no_grad():
        layer.centres.copy_(torch.tensor([[0.0], [1.0]]))
        layer.log_widths.fill_(-3)
    x = torch.tensor([[-1.0], [2.0], [0.0]]).expand(3, inputs)  # the last lies exactly on a centre
    assert not layer.log_firing(x)[:2].exp().any()
    torch.testing.assert_close(layer.shares(x), torch.tensor([[1.0, 0], [0, 1], [1, 0]]))
    layer(x).sum().backward()
    assert all(weights.grad.isfinite().all() for weights in layer.premise_parameters())


@pytest.mark.parametrize("half", [False, True])
def test_head_trains_end_to_end_from_a_cold_start(half):
    torch.manual_seed(0)
    x = torch.randn(128, 2)
    labels = (x.prod(1) > 0).long()
    model = nn.Sequential(nn.Linear(2, 512), nn.ReLU(), anfis_head(512, 2))
    optimiser = torch.optim.Adam(model.parameters(), 1e-3)
    for _ in range(40):
        with torch.autocast("cpu", torch.bfloat16, enabled=half):
            loss = nn.functional.cross_entropy(model(x), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    assert (model(x).argmax(1) == labels).float().mean() > 0.9
    assert all(weights.grad.any() for weights in model.parameters())
    assert model[2][1].shares(model[2][0](model[:2](x))).mean(0).max() < 0.95


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS)
def test_cuda_agrees_with_cpu(kind):
    layer, x = random_layer(*kind, 1), torch.randn(9, 3).double()
    expected = layer(x)
    torch.testing.assert_close(layer.cuda()(x.cuda()).cpu(), expected)
