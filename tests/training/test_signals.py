"""A scheduler signals every process of a job, the loader's workers too."""

import os
import signal
import subprocess
import sys

import pytest
import torch

JOB = """
import os, signal, sys, time
import lightning
from cytolab.commands.main import main

def requeue(*_):
    print("requeued", flush=True)
    sys.exit(7)

class Signal(lightning.Callback):
    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step == 1:
            os.killpg(0, int(os.environ["SIGNAL"]))
            time.sleep(0.5)

signal.signal(signal.SIGUSR2, requeue)
main([*sys.argv[1:], "trainer.callbacks=[{_target_:__main__.Signal}]"])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says who sent a signal")
@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGUSR2, 7)])
def test_with_workers_the_step_is_saved_and_the_job_requeued_once(tiny, tmp_path, number, status):
    command = [sys.executable, "-c", JOB, "train", *tiny, "model.workers=2", f"output={tmp_path}"]
    environment = os.environ | {"SIGNAL": str(int(number))}
    result = subprocess.run(
        command, env=environment, start_new_session=True, capture_output=True, text=True, timeout=120
    )
    assert result.returncode == status, result.stderr
    assert result.stdout.count("requeued") == (status == 7)
    assert "Traceback" not in result.stderr and "nanobind" not in result.stderr
    assert torch.load(tmp_path / "checkpoints/model.progress.ckpt", weights_only=True)["global_step"] == 2
