import os
import subprocess
import sys

import pandas as pd
import pytest

from cytolab import CytolabError

DDP = ["trainer=ddp", "trainer.devices=2"]


def test_two_processes_score_each_cell_of_an_odd_test_set_once_in_one_folder(tiny, cells, resnet_run, tmp_path):
    split = pd.read_csv(resnet_run / "split.csv")[["image", "label", "group", "fold"]]
    split = split.assign(fold=split["fold"].clip(upper=2)).drop(split.index[split["fold"] == 0][0])
    split.to_csv(tmp_path / "labels.csv", index=False)
    command = [sys.executable, "-m", "cytolab", "train", *tiny, *DDP, "data.labels=labels.csv", "fold=all"]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else None
    result = subprocess.run(command, cwd=tmp_path, env=loopback, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    (run,) = (tmp_path / "runs").iterdir()
    tested = pd.read_csv(run / "fold0/predictions.csv")["image"].tolist()
    assert len(tested) % 2 and tested == split["image"][split["fold"] == 0].tolist()
    assert result.stdout.count("test cells in") == 1


def test_sweeps_and_models_that_cannot_spread_name_the_right_way(cytolab, tiny, tmp_path):
    with pytest.raises(CytolabError, match=r"sweep cannot use DDP.*cluster=slurm"):
        cytolab("train", "-m", *tiny, *DDP, "seed=0,1", f"output={tmp_path}")
    with pytest.raises(CytolabError, match="cannot be spread over devices"):
        cytolab("train", "model=probe", *DDP, f"output={tmp_path}")
