import os
import subprocess
import sys

import pandas as pd
import pytest

from cytolab import CytolabError
from cytolab.hardware import device_count

WATCH = """
import os, pathlib, lightning
class Watch(lightning.Callback):
    def on_train_end(self, trainer, module):
        file = trainer.train_dataloader.dataset.values._file
        pathlib.Path(f"rank{trainer.global_rank}").write_text(str(os.fstat(file.fileno()).st_ino))
"""
DDP = ["trainer=ddp", "trainer.devices=2"]


def test_two_processes_score_each_cell_of_an_odd_test_set_once_in_one_folder(tiny, cells, resnet_run, tmp_path):
    split = pd.read_csv(resnet_run / "split.csv")[["image", "label", "group", "fold"]]
    split = split.assign(fold=split["fold"].clip(upper=2)).drop(split.index[split["fold"] == 0][0])
    split.to_csv(tmp_path / "labels.csv", index=False)
    command = [sys.executable, "-m", "cytolab", "train", *tiny, *DDP, "data.labels=labels.csv", "fold=all"]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else os.environ
    one_task = {"SLURM_NTASKS": "1", "SLURM_JOB_NAME": "job", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
    command.append("trainer.callbacks=[{_target_:watch.Watch}]")
    (tmp_path / "watch.py").write_text(WATCH)
    result = subprocess.run(command, cwd=tmp_path, env=loopback | one_task, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    (run,) = (tmp_path / "runs").iterdir()
    tested = pd.read_csv(run / "fold0/predictions.csv")["image"].tolist()
    assert len(tested) % 2 and tested == split["image"][split["fold"] == 0].tolist()
    assert result.stdout.count("test cells in") == 1
    watched = [path.read_text() for path in sorted(tmp_path.glob("rank*"))]
    assert len(watched) == 2 and watched[0] == watched[1], "the processes share one copy of the decoded images"


@pytest.mark.parametrize(("devices", "count"), [("0,1", 2), ("1,", 1), ("3", 3), ([2], 1), (4, 4)])
def test_devices_are_counted_as_lightning_counts_them(devices, count):
    assert device_count(devices) == count


def test_a_list_of_gpus_on_a_cpu_is_one_message(cytolab, tiny, tmp_path):
    with pytest.raises(CytolabError, match="Lightning refuses"):
        cytolab("train", *tiny, "trainer.devices='0,1'", f"output={tmp_path}")


def test_sweeps_and_models_that_cannot_spread_name_the_right_way(cytolab, tiny, tmp_path):
    with pytest.raises(CytolabError, match=r"sweep cannot use DDP.*cluster=slurm"):
        cytolab("train", "-m", *tiny, *DDP, "seed=0,1", f"output={tmp_path}")
    with pytest.raises(CytolabError, match="cannot be spread over devices"):
        cytolab("train", "model=probe", *DDP, f"output={tmp_path}")
