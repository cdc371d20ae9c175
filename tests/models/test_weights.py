import json
import shutil
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from omegaconf import OmegaConf
from safetensors.torch import save_file

from cytolab.errors import CytolabError
from cytolab.models import saving
from cytolab.models.resnet.network import ImageNetwork
from cytolab.models.unet.network import UNet

NARROW = {"channels": [8, 8, 8, 8]}
SMALL_VIT = {"embed_dim": 12, "depth": 4, "num_heads": 2}
DINO = "vit_small_patch14_dinov2"


def trained(name="resnet18", seed=0, **arguments):
    """A state that no fresh backbone has."""
    state = timm.create_model(name, **arguments or NARROW).state_dict()
    random = torch.Generator().manual_seed(seed)
    return {key: torch.rand(value.shape, generator=random).to(value.dtype) for key, value in state.items()}


def under(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def written(content, folder):
    torch.save(content, folder / "given.pt")
    return str(folder / "given.pt")


def assert_holds(backbone, state):
    own = backbone.state_dict()
    torch.testing.assert_close(dict(own), {key: state[key] for key in own}, rtol=0, atol=0)


def resnet(weights, name="resnet18", **settings):
    return ImageNetwork(name, 2, 32, arguments=NARROW, weights=weights, **settings)


WRAPPINGS = {
    "plain": lambda state: state,
    "prefixed": lambda state: under("backbone.", state) | {"head.weight": torch.ones(2, 8)},
    "compiled": lambda state: under("module._orig_mod.model.", state),
    "lightning": lambda state: {
        "state_dict": under("network.backbone.", state) | {"network.mean": torch.ones(3)},
        "optimizer_states": [{"state": {place: {"exp_avg": torch.ones(1)} for place in range(200)}}],
        "hyper_parameters": {"root": Path("cells"), "config": OmegaConf.create({"a": [1]}), "best": np.float64(1)},
    },
    "dino": lambda state: {
        "student": under("module.backbone.", trained(seed=1)),
        "teacher": under("backbone.", state),
        "args": Namespace(arch="resnet18"),
    },
    "averaged": lambda state: {"state_dict": trained(seed=1), "state_dict_ema": state},
}


@pytest.mark.parametrize("kind", WRAPPINGS)
def test_weights_are_found_wherever_a_file_keeps_them(kind, tmp_path):
    state = trained()
    file = written(WRAPPINGS[kind](state), tmp_path)
    assert_holds(resnet(file).backbone, state)
    assert_holds(UNet("resnet18", 32, file, NARROW).encoder, state)


def test_safetensors_load(tmp_path):
    save_file(under("model.", state := trained()), tmp_path / "w.safetensors")
    assert_holds(resnet(tmp_path / "w.safetensors").backbone, state)


def test_a_run_its_model_and_one_of_its_folds_load(resnet_run, tmp_path):
    state = saving.load(resnet_run / "model.pt").members[0].network.backbone.state_dict()
    for source in (resnet_run, resnet_run / "model.pt"):
        assert_holds(ImageNetwork("test_resnet", 7, 64, weights=str(source)).backbone, state)
    assert_holds(UNet("test_resnet", 32, str(resnet_run)).encoder, state)
    shutil.copytree(resnet_run, tmp_path / "fold0")
    with pytest.raises(CytolabError, match=r"a model for each fold; .*fold0$"):
        UNet("test_resnet", 32, str(tmp_path))


def test_a_run_of_format_1_gives_its_trained_network_and_not_its_frozen_one(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "format1/runs.zip", tmp_path)
    members = saving.load(tmp_path / "runs/ensemble/model.pt").members
    (old,) = (member.network for member in members if isinstance(member.network, ImageNetwork))
    settings = old.settings | {"weights": tmp_path / "runs/ensemble"}
    assert_holds(ImageNetwork(**settings).backbone, old.backbone.state_dict())
    with pytest.raises(CytolabError, match="lacks layer3"):  # the trained one is cut short, and the frozen one is not
        ImageNetwork(**settings | {"depth": 1})


def test_a_unet_takes_a_classifiers_weights_and_its_own_though_timm_renames_its_stages(tmp_path):
    state = trained("test_byobnet", num_classes=3)
    first = UNet("test_byobnet", 32, written(state, tmp_path))
    assert_holds(first.encoder, {key.replace("stages.", "stages_"): value for key, value in state.items()})
    saving.save(first, tmp_path / "model.pt")
    assert_holds(UNet("test_byobnet", 32, str(tmp_path)).encoder, first.encoder.state_dict())


@pytest.mark.parametrize("registers", [0, 4])
def test_a_dinov2_teacher_loads_from_chunks_and_another_size(registers, tmp_path):
    state = trained(DINO, img_size=112, **SMALL_VIT)
    state["pos_embed"][0, 1:] = torch.arange(8.0).repeat(8)[:, None]  # each place's column
    theirs = {"mask_token": torch.ones(1, 12)} | ({"register_tokens": torch.ones(1, 4, 12)} if registers else {})
    for key, value in state.items():
        chunk = f"blocks.{int(key.split('.')[1]) // 2}." if key.startswith("blocks") else ""
        theirs[chunk + key.removeprefix("blocks.")] = value
    file = written({"teacher": under("backbone.", theirs) | {"dino_head.mlp.weight": torch.ones(3)}}, tmp_path)
    name = DINO.replace("_dinov2", "_reg4_dinov2") if registers else DINO
    backbone = ImageNetwork(name, 2, 56, arguments=SMALL_VIT, weights=file).backbone
    assert_holds(backbone.blocks, {key.removeprefix("blocks."): value for key, value in state.items()})
    columns = backbone.pos_embed[0, -16:, 0].view(4, 4)
    torch.testing.assert_close(columns, torch.tensor([0.5, 2.5, 4.5, 6.5]).expand(4, 4), atol=0.15, rtol=0)
    other = DINO if registers else DINO.replace("_dinov2", "_reg4_dinov2")
    with pytest.raises(CytolabError, match="does not fit"):
        ImageNetwork(other, 2, 56, arguments=SMALL_VIT, weights=file)


def test_a_cut_backbone_needs_only_the_layers_that_it_keeps(tmp_path):
    state, cut = trained(DINO, img_size=56, **SMALL_VIT), {"arguments": SMALL_VIT, "readout": "cell", "depth": 0.5}
    first = ImageNetwork(DINO, 2, 56, weights=written(state, tmp_path), **cut)
    saving.save(first, tmp_path / "model.pt")
    assert_holds(ImageNetwork(DINO, 2, 56, weights=tmp_path, **cut).backbone, state)
    assert ImageNetwork(DINO, 2, 84, weights=tmp_path, **cut).backbone.pos_embed.shape[1] == 37
    with pytest.raises(CytolabError, match=r"lacks blocks\.2"):
        ImageNetwork(DINO, 2, 56, weights=tmp_path, **cut | {"depth": 0.75})


@pytest.mark.parametrize(
    ("held", "asked", "cause"),
    [
        ("resnet18", "resnet34", "lacks layer1.2"),
        ("resnet34", "resnet18", "also has layer1.2"),
        ("resnet50", "resnet18", "its layer1.0"),
    ],
)
def test_another_backbones_weights_are_refused_by_name(held, asked, cause, tmp_path):
    file = written(under("backbone.", trained(held)), tmp_path)
    for build in (lambda: resnet(file, asked), lambda: UNet(asked, 32, file, NARROW)):
        with pytest.raises(CytolabError, match=rf"^{file} does not fit {asked} \(.*{cause}[^\n]*$"):
            build()


def test_another_size_of_patch_is_refused(tmp_path):
    file = written(trained("vit_small_patch8_224", img_size=32, **SMALL_VIT), tmp_path)
    with pytest.raises(CytolabError, match="patch_embed"):
        ImageNetwork("vit_small_patch16_224", 2, 64, arguments=SMALL_VIT, weights=file)


def test_files_without_weights_are_refused_and_none_of_their_code_runs(tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    (tmp_path / "notes.pt").write_text("notes")
    sources = {written(Touches(), tmp_path): "", tmp_path / "notes.pt": "damaged", tmp_path: "does not exist"}
    for source, cause in sources.items():
        with pytest.raises(CytolabError, match=f"{source}.*{cause}"):
            resnet(source)
    assert not (tmp_path / "touched").exists()


def test_a_hub_backbone_takes_a_file_and_its_own_weights_are_checked(monkeypatch, tmp_path):
    config = {"architecture": "resnet18", "model_args": NARROW, "pretrained_cfg": {}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    save_file(hubs := trained(seed=1), tmp_path / "model.safetensors")
    monkeypatch.setattr(
        "timm.models._hub.hf_hub_download", lambda *_, filename=None, **__: tmp_path / (filename or _[1])
    )
    name, state = "hf-hub:lab/cells", trained()
    assert_holds(ImageNetwork(name, 2, 32, weights=True).backbone, hubs)
    assert_holds(ImageNetwork(name, 2, 32, weights=written(state, tmp_path)).backbone, state)
    saving.save(UNet(name, 32, True), tmp_path / "unet.pt")
    assert_holds(saving.load(tmp_path / "unet.pt").encoder, hubs)
    with pytest.raises(CytolabError, match=r"does not fit hf-hub:lab/cells.*backbone_arguments"):
        ImageNetwork(name, 2, 32, arguments={"stem_type": "deep"}, weights=True)


@pytest.mark.parametrize("weights", [False, True])
def test_bad_arguments_are_not_blamed_on_the_network(weights):
    with pytest.raises(CytolabError, match=r"cannot be built.*'colour'.*backbone_arguments"):
        ImageNetwork("test_resnet", 2, 32, arguments={"colour": 1}, weights=weights)


def test_a_backbone_without_weights_or_stages_or_for_another_size_says_so():
    with pytest.raises(CytolabError, match="timm has no weights for resnet200"):
        ImageNetwork("resnet200", 2, 32, arguments=NARROW | {"layers": [1, 1, 1, 1]}, weights=True)
    with pytest.raises(CytolabError, match="has no stages"):
        UNet("test_vit", 32)
    with pytest.raises(CytolabError, match="fails on 8-pixel images"):
        ImageNetwork("test_convnext", 2, 8)
