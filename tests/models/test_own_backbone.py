import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import timm
import torch
from torch import nn

from cytolab.data.feeding.inputs import Pixels
from cytolab.errors import CytolabError
from cytolab.inference.classifier import Classifier, Member
from cytolab.inference.exporting import export
from cytolab.models import saving
from cytolab.models.resnet.backbones import patch_side
from cytolab.models.resnet.network import ImageNetwork
from cytolab.models.resnet.own_backbone import Replay, to_graph

IMAGES = torch.randint(256, (5, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
CLASSES = torch.tensor([0, 1, 0, 1, 0])


class Homemade(nn.Module):
    """With the habits of research code: a constant, tied weights, `view`, and tensors made on the way."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 6, 4, 4), nn.BatchNorm2d(6), nn.ReLU(inplace=True), nn.Dropout(0.2))
        self.first = self.again = nn.Linear(192, 192)
        self.gain = torch.rand(8)
        self.shift = nn.Buffer(torch.rand(8), persistent=False)

    def forward(self, images):
        maps = self.layers(images) * self.gain + self.shift + torch.arange(8, device=images.device).float()
        left, right = maps.view(images.shape[0] * 2, -1).view(images.shape[0], -1).chunk(2, dim=1)
        return self.again(self.first(left).tanh()) + right


class Of(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.layer = function, nn.Conv2d(3, 5, 4, 4)

    def forward(self, images):
        return self.function(self.layer, images)


def partly_frozen(layer, images):
    with torch.no_grad():
        fixed = layer(images)
    return fixed + layer(images)


MODULES = {
    "vectors": Homemade,
    "maps": lambda: nn.Conv2d(3, 5, 4, 4),
    "tokens": lambda: timm.create_model("test_vit", img_size=32, num_classes=0, global_pool="", depth=1),
    "no_grad": lambda: Of(partly_frozen),
}


def trained(module):
    network = ImageNetwork(module, 2, 32, views=2, weights=True)
    nn.init.normal_(network.head.weight, std=0.1)
    nn.functional.cross_entropy(network.train()(IMAGES), CLASSES).backward()
    torch.optim.SGD(network.parameters(), 0.01).step()
    return network.eval()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("kind", MODULES)
def test_a_saved_module_answers_as_it_did_after_training(kind, tmp_path):
    network = trained(MODULES[kind]())
    saving.save(network, tmp_path / "model.pt")
    saving.save(saving.load(tmp_path / "model.pt"), tmp_path / "again.pt")
    opened = saving.load(tmp_path / "again.pt")
    for images in (IMAGES[:1], IMAGES):
        torch.testing.assert_close(opened(images), network(images))
        torch.testing.assert_close(opened.embed(images), network.embed(images))
    assert opened.evidence(IMAGES, CLASSES).shape == network.evidence(IMAGES, CLASSES).shape == (5, 32, 32)
    assert opened.to("meta")(IMAGES.to("meta")).shape == (5, 2)


def test_it_opens_in_a_process_without_its_class(tmp_path):
    network = trained(Homemade())
    saving.save(network, tmp_path / "model.pt")
    torch.save([IMAGES, network(IMAGES)], tmp_path / "expected.pt")
    assert torch.serialization.get_unsafe_globals_in_checkpoint(tmp_path / "model.pt") == []
    code = (
        "import torch; from cytolab.models import saving; images, logits = torch.load('expected.pt');"
        "torch.testing.assert_close(saving.load('model.pt')(images), logits)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_an_opened_model_is_exported_to_onnx(tmp_path):
    network = trained(Homemade())
    member = Member(Pixels({"size": 32, "reference": 32}), network)
    saving.save(Classifier({"names": ["a", "b"], "normal": []}, [member]), tmp_path / "model.pt")
    export(saving.load(tmp_path / "model.pt"), tmp_path / "model.onnx")
    found = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"image": IMAGES.numpy()})[0]
    np.testing.assert_allclose(found, network(IMAGES).softmax(1).detach(), atol=1e-5)


def test_maps_and_tokens_are_averaged_from_imagenets_normalisation():
    mean, std = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    floats = ((IMAGES / 255 - mean) / std).permute(0, 3, 1, 2)
    for module in (Of(lambda layer, x: layer(x)), Of(lambda layer, x: layer(x).flatten(2).mT)):
        network = ImageNetwork(module, 0, 32, readout="cell").eval()
        torch.testing.assert_close(network(IMAGES), module.layer(floats).mean((2, 3)))
        assert network.width == 5


def test_the_module_is_left_as_it_is_unless_weights_are_named(tmp_path):
    module = timm.create_model("test_resnet", num_classes=0)
    module.bn1.eval()
    before = {key: value.clone() for key, value in module.state_dict().items()}
    network = ImageNetwork(module, 2, 32, weights=True)
    network.freeze(2)
    torch.testing.assert_close(dict(module.state_dict()), before)
    assert module.training and not module.bn1.training and all(p.requires_grad for p in module.parameters())
    saving.save(network, tmp_path / "model.pt")
    other = ImageNetwork(timm.create_model("test_resnet", num_classes=0), 2, 32, weights=tmp_path)
    torch.testing.assert_close(dict(other.backbone.state_dict()), before)
    with pytest.raises(CytolabError, match="does not fit the backbone Homemade"):
        ImageNetwork(Homemade(), 2, 32, weights=tmp_path)


def test_a_module_without_maps_has_no_evidence():
    network = trained(nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 4)))
    assert network.evidence(IMAGES, CLASSES) is None


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda layer, x: layer(x) if x.sum() > 0 else -layer(x), "cannot be saved"),
        (lambda layer, x: torch.stack([layer(image) for image in x]), "cannot be saved"),
        (lambda layer, x: nn.functional.dropout(layer(x)), "random"),
        (lambda layer, x: {"maps": layer(x)}, "gives a dict"),
        (lambda layer, x: layer(x).view(-1, 7), "fails on 32-pixel images"),
    ],
)
def test_an_unusable_module_is_refused_before_training(function, cause, capfd):
    with pytest.raises(CytolabError, match=f"^the backbone Of [^\n]*{cause}[^\n]*$"):
        ImageNetwork(Of(function), 2, 32)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["aten.from_file.default", "aten.save.default", "aten.relu.op", "attrgetter"])
def test_a_file_may_call_only_tensor_operators(name):
    graph = to_graph(nn.ReLU(), 32)
    graph["steps"][0][1] = name
    with pytest.raises(CytolabError, match=f"calls {name}"):
        Replay(graph)


def test_a_modules_patch_is_found():
    assert (patch_side(MODULES["tokens"]()), patch_side(Homemade())) == (16, 1)
