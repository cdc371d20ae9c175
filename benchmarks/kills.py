"""`python -m benchmarks.kills [N]`: kills a run at N random moments, and checks that it ends as an unbroken one."""

import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SMALL = ["model.backbone=test_resnet", "model.pretrained=false", "model.size=32", "data.cells=160", "report=false"]


def start(folder: Path) -> subprocess.Popen:
    """Returns once the imports are over, so that kills fall on the work."""
    command = [sys.executable, "-m", "cytolab", "train", *SMALL, "fold=all", "trainer=cpu", f"output={folder}"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    next((line for line in process.stdout or () if line.startswith("Run folder")), None)
    return process


def main(kills: int) -> None:
    chance = random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        process, began = start(Path(scratch) / "unbroken"), time.perf_counter()
        process.wait()
        seconds, runs = time.perf_counter() - began, 0
        expected = (Path(scratch) / "unbroken/predictions.csv").read_bytes()
        while kills > 0:
            folder, runs = Path(scratch) / str(runs), runs + 1
            while not (folder / "metrics.json").exists():
                process = start(folder)
                try:
                    process.wait(chance.uniform(0, seconds / 3) if kills > 0 else None)
                    assert process.returncode == 0, "a restart failed"
                except subprocess.TimeoutExpired:
                    process.send_signal(chance.choice([signal.SIGKILL, signal.SIGTERM]))
                    assert process.wait() != 0 or (folder / "metrics.json").exists(), "a stopped run exited with 0"
                    kills -= 1
            assert (folder / "predictions.csv").read_bytes() == expected, f"run {runs} ended otherwise"
            print(f"Run {runs} ended with the unbroken run's predictions; {max(kills, 0)} kills to go", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
