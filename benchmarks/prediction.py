"""Prediction with trained models, beside loops over the same networks, views and framing. And on a busy machine."""

import contextlib
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnxruntime
import torch

import cytolab
from cytolab.data.reading.images import read_rgb
from cytolab.evaluation.results import read_split
from cytolab.inference.classifier import Classifier
from cytolab.inference.exporting import export

from .harness import Timing, data_folder, fastest, run_cytolab, trained

PEER_IMAGES = {"resnet_weighted": 320, "best": 64}
"""The peers are timed on so many images, and their times scaled."""


def unseen(run: Path) -> list[Path]:
    """1,000 cells: the run's test cells, other types of marrow cell, and another laboratory's."""
    root = data_folder()
    tested = read_split(run).query("part == 'test'")["image"]
    others = [*sorted((root / "marrow21").rglob("*.jpg")), *sorted((root / "labs/barcelona").rglob("*.jpg"))]
    return [*(root / "marrow" / name for name in tested), *others][:1000]


def loop(model: Classifier, paths: list[Path], call: Callable[[list[np.ndarray]], object]) -> None:
    for start in range(0, len(paths), 32):
        images = [read_rgb(path) for path in paths[start : start + 32]]
        call([np.stack([inputs.frame(rgb) for rgb in images]) for inputs in model.inputs])


def against_peers(name: str, run: Path, count: int, scratch: Path) -> Iterator[Timing]:
    model, paths = cytolab.load(run), unseen(run)[:count]
    model.predict(paths[:32])  # the peers warm up on as many
    start = time.perf_counter()
    quick = model.predict(paths)
    ours, some = time.perf_counter() - start, paths[: PEER_IMAGES[name]]

    @torch.no_grad()
    def networks(batches: list[np.ndarray]) -> None:
        for member, batch in zip(model.members, batches, strict=True):
            member.network(torch.from_numpy(batch))

    export(model, scratch / "m.onnx")
    session = onnxruntime.InferenceSession(scratch / "m.onnx")
    names = [own.name for own in session.get_inputs()]
    peers = {
        "timm loop, batches of 32": (networks, contextlib.nullcontext(), "4×"),
        "that loop under autocast": (networks, torch.autocast("cpu"), "2×"),
        "ONNX Runtime": (
            lambda own: session.run(["probabilities"], dict(zip(names, own, strict=True))),
            contextlib.nullcontext(),
            "2×",
        ),
    }
    model.exact = True
    same = (model.predict(paths)["predicted"] == quick["predicted"]).mean()
    for place, (peer, (call, context, target)) in enumerate(peers.items()):
        with context:
            loop(model, some[:32], call)
            theirs = fastest(lambda call=call: loop(model, some, call), 1) * len(paths) / len(some)
        note = f"{same:.1%} of the calls are float32's; peers are timed on {len(some)} images" * (not place)
        yield Timing(f"`Classifier.predict`, `{name}`, {count:,} images", ours, peer, theirs, target, note)


def on_a_busy_machine(run: Path, scratch: Path) -> Iterator[Timing]:
    (scratch / "cells").mkdir()
    for path in unseen(run)[:400]:
        shutil.copy(path, scratch / "cells")
    commands = {
        "`train`, two epochs of the demo": ["train", "trainer.max_epochs=2"],
        "`predict`, 400 images": ["predict", f"run={run}", f"input={scratch}/cells"],
        "`segment model=fcm_pso_ga`, 25 films": ["segment", "model=fcm_pso_ga", f"input={data_folder()}/mias/images"],
    }
    for number, (work, words) in enumerate(commands.items()):
        idle = run_cytolab(*words, f"output={scratch}/idle{number}")[0]
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
            try:
                busy = run_cytolab(*words, f"output={scratch}/busy{number}")[0]
            finally:
                other.kill()
        yield Timing(
            f"{work}, beside a busy process",
            busy,
            target="2.5× its idle time",
            note=f"{busy / idle:.1f}× its idle {idle:.1f} s",
        )


def timings() -> Iterator[Timing]:
    marrow = ["data=bone_marrow", f"data.root={data_folder()}/marrow"]
    resnet, best = trained("marrow", *marrow), trained("marrow_best", "experiment=best", *marrow)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        yield from against_peers("resnet_weighted", resnet, 1000, scratch)
        yield from against_peers("best", best, 200, scratch)
        yield from on_a_busy_machine(resnet, scratch)
        for kind in sorted((data_folder() / "labs/barcelona").iterdir()):
            (scratch / "few" / kind.name).mkdir(parents=True)
            for path in sorted(kind.iterdir())[:10]:
                shutil.copy(path, scratch / "few" / kind.name)
        seconds = run_cytolab("adapt", f"run={best}", f"data.root={scratch}/few", f"output={scratch}/adapted")[0]
        yield Timing("`adapt`, `best`, 40 cells", seconds, target="60 s")
