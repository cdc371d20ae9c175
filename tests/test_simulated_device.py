import copy
import io

import numpy as np
import pytest
import torch
from torch import nn


@pytest.mark.parametrize("inference", [False, True])
def test_tensors_hold_their_values(simulated_device, inference):
    x = torch.tensor([[1.0, 2], [3, 4]], device=simulated_device)
    with torch.inference_mode(inference):
        y = x.T.to(torch.float64) + x.new_tensor([10, 20]) + torch.arange(2, device=x.device)
        y[0, [1]] = 7
        y[1].mul_(2)
        y[y > 40] = -1
        assert y.device == simulated_device and y.unsqueeze_(0).shape == (1, 2, 2)
        assert y.tolist() == [[[11, 7], [24, -1]]] and x[np.array([1]), 0].item() == 3


def test_it_refuses_what_a_gpu_refuses(simulated_device, simulator):
    x = torch.ones(3).to(simulated_device)
    assert (x * torch.tensor(2))[torch.tensor([0])].item() == 2
    for mixing in (lambda: x + torch.ones(3), lambda: torch.ones(3)[x.long()], lambda: torch.tensor(0.0).add_(x[0])):
        with pytest.raises(RuntimeError, match="same device"):
            mixing()
    for converting in (x.numpy, lambda: np.asarray(x)):
        with pytest.raises(TypeError, match="numpy"):
            converting()
    x.double()
    simulator.float64 = False
    for widening in (x.double, lambda: torch.from_numpy(np.ones(3)).to(simulated_device)):
        with pytest.raises(TypeError, match="float64"):
            widening()


def test_it_counts_synchronisations(simulated_device, simulator):
    x = torch.arange(4, device=simulated_device)
    x[x.flip(0)].cumsum(0).sort()
    assert not simulator.synchronisations
    x[0].item(), x.tolist(), x.cpu(), x.nonzero(), x[x > 1], bool(x.any()), x.unique(), x.equal(x)
    assert simulator.synchronisations.total() == 8


@pytest.mark.parametrize("optimiser", [torch.optim.SGD, torch.optim.AdamW])
def test_a_network_learns_as_on_the_cpu(simulated_device, optimiser):
    torch.manual_seed(0)
    first = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 2))
    x, y, states = torch.randn(8, 3, 4, 4), torch.arange(8) % 2, []
    for device in ("cpu", simulated_device):
        network = copy.deepcopy(first)
        stepper = optimiser(network.parameters(), lr=0.01)
        network.to(device).load_state_dict(first.state_dict())
        for _ in range(3):
            stepper.zero_grad()
            nn.functional.cross_entropy(network(x.to(device)), y.to(device)).backward()
            stepper.step()
        torch.save(copy.deepcopy(network).state_dict(), file := io.BytesIO())
        states += [torch.load(io.BytesIO(file.getvalue()), weights_only=True), network.cpu().state_dict()]
    for state in states[1:]:
        torch.testing.assert_close(state, states[0])
