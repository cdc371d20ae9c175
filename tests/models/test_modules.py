"""The Lightning modules and the data module, under a user's own Trainer."""

import pickle
from importlib import import_module

import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.utils.data import DataLoader, TensorDataset

from cytolab import CytolabError
from cytolab.data import CellDataModule
from cytolab.data.module import gpu_workers
from cytolab.models import ANFISModule, BPModule, ResNetModule
from cytolab.models.tabular.learning_rule import LearningRule
from cytolab.training.fitting import fit

pytestmark = pytest.mark.filterwarnings("ignore::lightning.fabric.utilities.warnings.PossibleUserWarning")
TINY = {"backbone": "test_resnet", "pretrained": False, "lr": 0.01, "batch_size": 8}
RULES = {
    "hybrid": (ANFISModule, {}),
    "bell": (ANFISModule, {"membership": "bell", "ridge": 1e-3}),
    "sequential": (ANFISModule, {"learning": "sequential"}),
    "online": (ANFISModule, {"learning": "online", "batch_size": 16}),
    "gradient": (ANFISModule, {"learning": "gradient", "batch_size": 16}),
    "adam": (ANFISModule, {"learning": "adam", "batch_size": 64}),
    "bp": (BPModule, {"batch_size": 64}),
    "paper": (BPModule, {"paper": True, "hidden": 8, "lr": 1.0}),
}


@pytest.fixture
def rows(table):
    return CellDataModule(table[1].partition("=")[2], data="table")


@pytest.fixture
def trainer(tmp_path):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False, "accelerator": "cpu"}
    return lambda **own: lightning.Trainer(**quiet | {"default_root_dir": tmp_path} | own)


def plain_fit(module, rows):
    (x, y), validation = rows.examples("train"), rows.examples("validation")
    return module.learner.fit(x, y, validation)


def run_all_steps(trainer, module, cells):
    """Gives the predictions, once they agree with the test accuracy and with a checkpoint's."""
    trainer.fit(module, cells)
    accuracy = trainer.test(module, cells, verbose=False)[0]["test_accuracy"]
    probabilities = torch.cat(trainer.predict(module, cells))
    assert accuracy == pytest.approx(
        (np.array(cells.classes)[probabilities.argmax(1)] == cells.cells()["label"]).mean()
    )
    assert accuracy > 1.5 / len(cells.classes) and "val_loss" in trainer.validate(module, cells, verbose=False)[0]
    path = trainer.checkpoint_callback.best_model_path
    assert torch.load(path, weights_only=True)["hyper_parameters"]["classes"]["names"] == list(cells.classes)
    inputs = next(iter(cells.test_dataloader()))[0]
    for copy in (type(module).load_from_checkpoint(path), pickle.loads(pickle.dumps(module))):
        torch.testing.assert_close(copy.eval()(inputs).softmax(1), probabilities[: len(inputs)])
    return probabilities


def test_the_resnet_on_images(trainer, cells):
    data = CellDataModule(cells, data="tct")
    module, own = ResNetModule(classes=data.classes, loss="weighted", **TINY), trainer(max_epochs=8)
    run_all_steps(own, module, data)
    assert own.check_val_every_n_epoch == 1 and own.global_step == 8 * (len(data.cells("train")) // 8)


@pytest.mark.parametrize("name", RULES)
def test_anfis_and_bp_on_a_table_learn_as_their_plain_loop_does(trainer, rows, name):
    kind, settings = RULES[name]
    module = kind(classes=rows.classes, epochs=6, **settings)
    probabilities = run_all_steps(trainer(max_epochs=6), module, rows)
    np.testing.assert_allclose(
        probabilities, plain_fit(module, rows).predict_proba(rows.examples("test")[0]), atol=1e-4
    )


def test_one_data_module_gives_each_module_its_own_inputs(trainer, cells):
    data = CellDataModule(cells, data="tct", settings={"features.masks": "given"})
    assert next(iter(data.train_dataloader()))[0].shape == (32, 64, 64, 3)
    module = ANFISModule(classes=data.classes)
    run_all_steps(trainer(max_epochs=3), module, data)
    assert module.network.input_names[0].startswith("Narea")


def test_a_checkpoint_keeps_its_framing_and_its_order_of_classes(trainer, cells, tmp_path):
    data, own = CellDataModule(cells, data="tct", size=48), trainer(max_epochs=1)
    torch.save(ResNetModule(["a"], "test_vit", pretrained=False).network.backbone.state_dict(), tmp_path / "w.pth")
    module = ResNetModule(data.classes, "test_vit", weights=tmp_path / "w.pth")
    own.fit(module, data)
    (tmp_path / "w.pth").unlink()
    loaded = ResNetModule.load_from_checkpoint(own.checkpoint_callback.best_model_path)
    assert [p.requires_grad for p in loaded.parameters()] == [p.requires_grad for p in module.parameters()]
    alphabetical = CellDataModule(cells)
    assert list(alphabetical.classes) != list(data.classes)
    assert trainer().test(loaded, alphabetical, verbose=False) == own.test(module, data, verbose=False)
    with pytest.raises(CytolabError, match="lacks the classes"):
        trainer().test(ResNetModule(["a", "b"], **TINY), data)


@pytest.mark.parametrize("kind", [ANFISModule, BPModule])
def test_a_users_own_loaders_callbacks_and_logger(trainer, rows, tmp_path, kind):
    train, held = (TensorDataset(*map(torch.tensor, rows.examples(part))) for part in ("train", "validation"))
    callbacks = [EarlyStopping("val_loss", patience=2), best := ModelCheckpoint(monitor="val_loss")]
    own = trainer(max_epochs=50, callbacks=callbacks, logger=CSVLogger(tmp_path), precision="bf16-mixed")
    module = kind(["a", "b", "c"], patience=None)
    own.fit(module, DataLoader(train, 50), DataLoader(held, 16))
    assert 2 < own.current_epoch < 50 and own.global_step == 5 * own.current_epoch
    assert "train_loss" in next(tmp_path.rglob("metrics.csv")).read_text()
    torch.testing.assert_close(kind.load_from_checkpoint(best.best_model_path)(held[:][0]), module(held[:][0]))
    assert (module(held[:][0]).argmax(1) == held[:][1]).float().mean() > 0.7


def test_the_hybrid_rule_is_the_same_whatever_the_batches(trainer, rows):
    train = TensorDataset(*map(torch.tensor, rows.examples("train")))
    module = ANFISModule(rows.classes, epochs=3)
    trainer(max_epochs=3).fit(module, DataLoader(train, 7))
    x, y = train[:]
    np.testing.assert_allclose(module.network.predict_proba(x), module.learner.fit(x, y).predict_proba(x), atol=1e-5)


@pytest.mark.parametrize("name", RULES)
def test_a_resumed_fit_equals_an_unbroken_one(rows, tmp_path, monkeypatch, name):
    (kind, settings), end_epoch, epochs = RULES[name], LearningRule.end_epoch, []

    def fitted(folder):
        module = kind(rows.classes, patience=None, **settings)
        return module, fit(module, [rows], folder, "model", 0, {"max_epochs": 5, "logger": False, "accelerator": "cpu"})

    def end_or_die(rule):
        epochs.append(rule.epoch)
        if len(epochs) == 4:
            raise MemoryError
        return end_epoch(rule)

    unbroken, history = fitted(tmp_path / "unbroken")
    monkeypatch.setattr(LearningRule, "end_epoch", end_or_die)
    monkeypatch.setattr("cytolab.training.checkpoints._TRAINING_PER_SAVING", 0)
    with pytest.raises(MemoryError):
        fitted(tmp_path)
    resumed, again = fitted(tmp_path)
    assert epochs == [0, 1, 2, 3, 3, 4] and again == history and {"train_loss", "val_loss"} <= history[0].keys()
    torch.testing.assert_close(resumed.network.state_dict(), unbroken.network.state_dict(), atol=0, rtol=0)


def test_patience_stops_where_validation_stopped_improving(rows, tmp_path):
    history = fit(ANFISModule(rows.classes, patience=2), [rows], tmp_path, "model", 0, {"max_epochs": 500})
    assert len(history) == np.argmin([row["val_loss"] for row in history]) + 3 < 500


class OnSimulatedDevice(SingleDeviceStrategy):
    def setup_environment(self):
        pass


@pytest.fixture
def like_mps(simulator, simulated_device, monkeypatch):
    simulator.float64, autocast = False, torch.autocast
    monkeypatch.setattr(torch, "autocast", lambda device, **options: autocast("cpu", **options))
    monkeypatch.setattr(
        import_module("torch.optim.optimizer"), "_get_fused_kernels_supported_devices", lambda: ["meta", "cpu"]
    )
    return simulated_device


@pytest.mark.parametrize("name", RULES)
def test_anfis_and_bp_train_and_resume_on_a_device_without_float64(trainer, rows, like_mps, name):
    kind, settings = RULES[name]
    modules, path = [kind(rows.classes, epochs=2, **settings) for _ in range(2)], None
    for epochs, module in enumerate(modules, 1):
        own = trainer(max_epochs=epochs, strategy=OnSimulatedDevice(like_mps), inference_mode=False)
        own.fit(module, rows, ckpt_path=path)
        path = own.checkpoint_callback.best_model_path
    found = torch.cat(own.predict(module, rows))
    np.testing.assert_allclose(found, plain_fit(module, rows).predict_proba(rows.examples("test")[0]), atol=2e-3)


def test_each_gpu_gets_its_share_of_the_cores_for_loading(monkeypatch):
    monkeypatch.setattr("os.process_cpu_count", lambda: 32)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert gpu_workers(4) == 7
    monkeypatch.setattr("os.process_cpu_count", lambda: 8)
    monkeypatch.setenv("SLURM_NTASKS", "4"), monkeypatch.setenv("SLURM_CPUS_PER_TASK", "8")
    assert gpu_workers(4) == 7
