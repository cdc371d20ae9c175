import errno
import os
import signal
from pathlib import Path

import pytest
import torch

from cytolab import CytolabError
from cytolab.models.resnet.module import ResNetModule
from cytolab.models.saving import write_tensors
from cytolab.training import run_folder

# Dropout makes the comparison strict. An epoch has three steps.
DROPOUT = "model.backbone_arguments={drop_rate:0.2}"


class Killed(BaseException):
    """Stands for SIGKILL: nothing is saved on the way out."""


def stop_after(monkeypatch, steps, stop):
    step, count = ResNetModule.training_step, iter(range(1, 10**6))

    def stopping(self, batch, index):
        if next(count) == steps:
            stop()
        return step(self, batch, index)

    monkeypatch.setattr(ResNetModule, "training_step", stopping)


def terminate():
    os.kill(os.getpid(), signal.SIGTERM)


def kill():
    raise Killed


@pytest.fixture(scope="module")
def unbroken(cytolab, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    cytolab("train", *tiny, DROPOUT, f"output={folder}")
    return (folder / "predictions.csv").read_text()


@pytest.mark.parametrize("stops", [[1], [3], [5], [9], [2, 2, 3]])
@pytest.mark.parametrize("stop", [terminate, kill])
def test_a_stopped_run_ends_as_an_unbroken_one(cytolab, tiny, unbroken, tmp_path, stops, stop):
    command = ["train", *tiny, DROPOUT, f"output={tmp_path}"]
    for steps in stops:
        with pytest.MonkeyPatch.context() as patch, pytest.raises((SystemExit, Killed)) as stopped:
            stop_after(patch, steps, stop)
            cytolab(*command)
        assert stop is kill or stopped.value.code == 143
    cytolab(*command)
    assert (tmp_path / "predictions.csv").read_text() == unbroken


def test_all_folds_continue_where_they_stopped_and_refuse_other_settings(cytolab, tiny, tmp_path):
    command = ["train", *tiny, "fold=all", "trainer.max_epochs=1", f"output={tmp_path}"]
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        stop_after(patch, 10, terminate)
        cytolab(*command)
    finished = (tmp_path / "fold0/model.pt").stat().st_mtime_ns
    with pytest.raises(CytolabError, match=r"other settings \(seed=0\)"):
        cytolab(*command, "seed=1")
    cytolab(*command)
    assert (tmp_path / "fold0/model.pt").stat().st_mtime_ns == finished and (tmp_path / "metrics.json").exists()


def test_a_requeue_request_is_passed_on_after_the_step_is_saved(cytolab, tiny, tmp_path, monkeypatch):
    previous = signal.signal(signal.SIGUSR2, lambda *_: kill())
    stop_after(monkeypatch, 2, lambda: os.kill(os.getpid(), signal.SIGUSR2))
    with pytest.raises(Killed):
        cytolab("train", *tiny, f"output={tmp_path}")
    signal.signal(signal.SIGUSR2, previous)
    assert torch.load(tmp_path / "checkpoints/model.progress.ckpt", weights_only=True)["global_step"] == 2


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    write_tensors({"epoch": 1}, tmp_path / "last.ckpt")
    write = Path.write_bytes

    def run_out_of_space(path, content):
        write(path, content[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", run_out_of_space)
    with pytest.raises(OSError, match="No space"):
        write_tensors({"epoch": 2}, tmp_path / "last.ckpt")
    assert torch.load(tmp_path / "last.ckpt") == {"epoch": 1} and len(list(tmp_path.iterdir())) == 1


def test_two_jobs_never_share_a_folder(tmp_path):
    with run_folder.claim(tmp_path, {}, {}), pytest.raises(CytolabError, match="another job"):
        run_folder.claim(tmp_path, {}, {}).__enter__()
    assert run_folder.new_name("a") != run_folder.new_name("a")
