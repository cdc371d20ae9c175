"""Starting up, predicting and the smaller commands, through the command line and from Python."""

import contextlib
import io
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cytolab
from cytolab.commands.main import run

from .harness import Timing, data_folder, fastest, herlev_settings, run_cytolab, run_python, trained

ROW_MODELS = ("anfis", "bp_mlp", "knn", "svm", "least_squares")


def quietly(*words: object) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        run([str(word) for word in words])


def start_up() -> Iterator[Timing]:
    for work, word in (("`--help`", "--help"), ("A mistyped key", "model.lrr=1")):
        command = [sys.executable, "-m", "cytolab", "train", word]
        yield Timing(work, fastest(lambda c=command: subprocess.run(c, capture_output=True)), target="0.5 s")


def resnet(scratch: Path) -> Iterator[Timing]:
    run_folder = trained("marrow", "data=bone_marrow", f"data.root={data_folder()}/marrow")
    cells = sorted((data_folder() / "marrow").glob("*/*.jpg"))
    predict = ["predict", f"run={run_folder}", "overwrite=true", f"output={scratch}/p.csv"]
    imports = fastest(lambda: run_python("-c", "import torch, timm"))
    one = fastest(lambda: run_cytolab(*predict, f"input={cells[0]}"))
    yield Timing("`predict`, ResNet, one image", one, "importing torch and timm", imports, "1 s more")
    for count in (100, 1000):
        (scratch / str(count)).mkdir()
        for path in cells[:count]:
            shutil.copy(path, scratch / str(count))
        seconds, memory = run_cytolab(*predict, f"input={scratch / str(count)}")
        yield Timing(f"`predict`, ResNet, {count:,} images", seconds, note=f"{memory:.2f} GB")
    yield Timing("`export`, ResNet", run_cytolab("export", f"run={run_folder}", f"output={scratch}/m.onnx")[0])
    evaluate = ["evaluate", f"run={run_folder}", f"data.root={data_folder()}/labs/tecom", f"output={scratch}/e"]
    yield Timing("`evaluate`, ResNet, 214 images, with its report", run_cytolab(*evaluate)[0])


def tables(scratch: Path) -> Iterator[Timing]:
    sheet = herlev_settings("herlev_features")
    for model in ROW_MODELS:
        seconds = fastest(lambda m=model: quietly("train", f"model={m}", *sheet, f"output={scratch / m}"), 1)
        classifier = cytolab.load(scratch / model)
        predicting = fastest(lambda c=classifier: c.predict(sheet[1].partition("=")[2]))
        note = f"`Classifier.predict` on the 917 rows: {predicting:.2f} s"
        yield Timing(f"`train model={model}` on Herlev's sheet, with its report, once imported", seconds, note=note)
    runs = ",".join(str(scratch / model) for model in ROW_MODELS)
    yield Timing("`compare`, those five runs", run_cytolab("compare", f"runs=[{runs}]", f"output={scratch}/c")[0])
    search = run_cytolab("train", "model=anfis", "search=anfis", *sheet, f"output={scratch}/search")[0]
    yield Timing("`search=anfis` on Herlev's sheet, 20 trials and the winner", search, target="7 s")

    yield Timing(
        "`train model=anfis` on Herlev's sheet, five folds",
        run_cytolab("train", "model=anfis", *sheet, "fold=all", f"output={scratch}/five")[0],
    )


def patients(scratch: Path) -> Iterator[Timing]:
    """The cache is filled by the first run, if it is not already."""
    apl = [
        "model=mil",
        "data=folder",
        f"data.root={data_folder()}/apl",
        f"data.labels={data_folder()}/apl/patients.csv",
    ]
    trained("apl", *apl, "fold=all")
    seconds = run_cytolab("train", *apl, "fold=all", f"output={scratch}/mil")[0]
    yield Timing("`train model=mil fold=all`, 4,920 cells of 82 patients, cached", seconds, target="30 s")


def timings() -> Iterator[Timing]:
    yield from start_up()
    with tempfile.TemporaryDirectory() as scratch:
        yield from resnet(Path(scratch))
        yield from tables(Path(scratch))
        yield from patients(Path(scratch))
