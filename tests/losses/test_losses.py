import math

import pytest
import torch
from torch.nn.functional import cross_entropy

from cytolab import CytolabError
from cytolab.data.classes import Classes
from cytolab.losses import (
    ClassDistanceWeightedLoss,
    ExpectedCostLoss,
    FocalLoss,
    WeightedCrossEntropy,
    severity_distances,
    weight_matrix,
)
from cytolab.losses.recipes import build_loss

GRADES = [0, 1, 2, 3]
DISTANCES = severity_distances(GRADES)
LOSSES = [
    WeightedCrossEntropy(weight_matrix(GRADES, under_call=3)),
    ClassDistanceWeightedLoss(DISTANCES),
    ExpectedCostLoss(DISTANCES),
    FocalLoss(),
]
# Each loss for one cell of class i with softmax output t.
FORMULAS = [
    lambda t, i: -math.log(t[i] / sum((1.4 * (i - k) ** 2 * (3 if k < i else 1) or 1) * t[k] for k in GRADES)),
    lambda t, i: -sum((i - k) ** 2 * math.log(1 - t[k]) for k in GRADES),
    lambda t, i: -math.log(t[i]) + sum((i - k) ** 2 * t[k] for k in GRADES),
    lambda t, i: -((1 - t[i]) ** 2) * math.log(t[i]),
]


def batch(seed):
    generator = torch.Generator().manual_seed(seed)
    return 2 * torch.randn(9, 4, generator=generator).double(), torch.randint(4, (9,), generator=generator)


def test_matrix_is_a_n_squared_with_ones_on_the_diagonal():
    expected = [[1, 1.2, 4.8, 10.8], [1.2, 1, 1.2, 4.8], [4.8, 1.2, 1, 1.2], [10.8, 4.8, 1.2, 1]]
    torch.testing.assert_close(weight_matrix(GRADES, a=1.2), torch.tensor(expected))


def test_equal_severity_weighs_one_and_only_milder_calls_get_the_factor():
    assert weight_matrix([0, 0, 2], a=1, under_call=3).tolist() == [[1, 1, 4], [1, 1, 4], [12, 12, 1]]


def test_under_calls_need_an_order():
    with pytest.raises(CytolabError, match=r"data\.severity"):
        weight_matrix(distances=[[0, 3], [3, 0]], under_call=2)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("loss", "formula"), list(zip(LOSSES, FORMULAS, strict=True)))
def test_loss_equals_its_formula(loss, formula, seed):
    logits, target = batch(seed)
    each = [formula(t, i) for t, i in zip(logits.softmax(1).tolist(), target.tolist(), strict=True)]
    assert loss(logits, target).item() == pytest.approx(sum(each) / len(each), rel=1e-6)


def test_all_ones_is_plain_cross_entropy():
    logits, target = batch(0)
    assert WeightedCrossEntropy(torch.ones(4, 4))(logits, target) == cross_entropy(logits, target)


@pytest.mark.parametrize("loss", LOSSES)
def test_gradients_are_right_and_finite_at_confident_mistakes(loss):
    logits, target = batch(1)
    assert torch.autograd.gradcheck(lambda z: loss(z, target), logits.requires_grad_())
    sure = (1000 * logits.detach().float()).requires_grad_()
    loss(sure, target).backward()
    assert sure.grad.isfinite().all() and sure.grad.abs().sum() > 0


def test_two_classes_need_no_order_of_severity_and_three_do():
    logits, labels = torch.tensor([[0.3, -1.0], [2.0, 0.5]]), torch.tensor([0, 1])
    ordered = WeightedCrossEntropy(weight_matrix(severity=[0, 1]))
    assert build_loss("weighted", Classes.of("ab"))(logits, labels) == ordered(logits, labels)
    with pytest.raises(CytolabError, match="order of severity"):
        build_loss("weighted", Classes.of("abc"))
