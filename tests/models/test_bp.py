import copy

import numpy as np
import pytest
import torch

from cytolab.errors import CytolabError
from cytolab.models.bp.learner import BPLearner
from cytolab.models.bp.learning_rules import SteepestDescent
from cytolab.models.bp.network import BPNetwork


def test_the_papers_network_is_23_46_4_for_13_classes():
    x, y = np.random.default_rng(0).normal(size=(26, 23)), np.arange(26) % 13
    network = BPLearner(paper=True, hidden=46, epochs=1, lr=1e-9).fit(x, y)
    assert [tuple(weights.shape) for weights in network.parameters()] == [(46, 23), (46,), (4, 46), (4,)]
    assert 0.99 < network.layers[0].weight.abs().max() < 1
    with pytest.raises(CytolabError, match="4 or more"):
        BPLearner(paper=True, bits=3).fit(x, y)


def test_outputs_go_to_the_nearest_valid_code():
    network = BPNetwork(list("abcd"), list(range(13)), 2, bits=4)
    network.layers = torch.nn.Identity()
    assert network.predict([[0.1, 0.9, 0.2, 0.8], [0.9, 0.9, 0.1, 0.6], [0.9, 0.6, 0.9, 0.9]]).tolist() == [5, 12, 11]


def test_the_papers_rule_is_sgd_with_two_learning_rates():
    torch.manual_seed(0)
    network = BPNetwork(list("abc"), list(range(5)), 6, "sigmoid", bits=3)
    x, codes = torch.rand(30, 3), network.codes[torch.arange(30) % 5]
    peer = copy.deepcopy(network.layers)
    rule = SteepestDescent(network, (x, codes), 0, BPLearner(lr=0.1, threshold_lr=0.01))
    groups = [{"params": [peer[0].weight, peer[2].weight]}, {"params": [peer[0].bias, peer[2].bias], "lr": 0.01}]
    optimiser = torch.optim.SGD(groups, 0.1)
    for row, code in zip(x, codes, strict=True):
        optimiser.zero_grad()
        ((peer(row) - code).square().sum() / 2).backward()
        optimiser.step()
    rule.step(x, codes)
    torch.testing.assert_close(rule.layers.state_dict(), peer.state_dict())


def test_the_papers_rule_stops_at_its_error_limit():
    torch.manual_seed(0)
    x = torch.rand(60, 2)
    network, train = BPNetwork(list("ab"), [0, 1], 8, "sigmoid", bits=1), (x, x[:, 0].round().long())
    rule = SteepestDescent(network, train, 0, BPLearner(lr=0.5, error_limit=0.03))
    rule.run(train, None, 1000)
    assert rule.train_losses[-1] < 0.03 <= min(rule.train_losses[:-1])


def test_the_default_network_learns_the_true_probabilities():
    random = np.random.default_rng(0)
    x = random.normal(size=(4000, 2))
    chance = 1 / (1 + np.exp(1 - 3 * x.prod(1)))
    y = random.random(4000) < chance
    network = BPLearner(epochs=40).fit(x[:3000], y[:3000], (x[3000:], y[3000:]))
    assert np.abs(network.predict_proba(x)[:, 1] - chance).mean() < 0.04
