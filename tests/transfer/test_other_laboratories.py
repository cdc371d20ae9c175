import json
import shutil

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import mahalanobis

import cytolab as package
from cytolab.data.demo import GRADES, draw_cell
from cytolab.errors import CytolabError
from cytolab.inference.familiar import unfamiliar_warning
from cytolab.models.familiarity import Familiarity, softened_if_foreign


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


def laboratory(folder, seed, count=10, names=GRADES, change=lambda rgb: rgb):
    random = np.random.default_rng(seed)
    for grade, name in enumerate(names):
        for number in range(count if name else 0):
            (folder / name).mkdir(parents=True, exist_ok=True)
            rgb = change(draw_cell(grade, random.normal(0, 9, 3), random)[0])
            Image.fromarray(rgb).save(folder / name / f"{seed}x{grade}x{number}.png")
    return folder


def inverted(rgb):
    return 255 - rgb


def test_the_distance_is_mahalanobis_and_the_discriminant_ranks_alike():
    random = np.random.default_rng(0)
    labels = np.arange(600) % 3
    vectors = torch.tensor(random.normal(size=(600, 6)) @ random.normal(size=(6, 6)) + 2 * labels[:, None]).float()
    model = Familiarity.of(vectors, torch.tensor(labels), 3)
    scaled = (vectors * model.gain).numpy()
    means = np.stack([scaled[labels == k].mean(0) for k in range(3)])
    inverse = np.linalg.inv(np.cov((scaled - means[labels]).T, bias=True) + model.rest * np.eye(6))
    expected = np.array([[mahalanobis(row, mean, inverse) ** 2 for mean in means] for row in scaled[:50]])
    np.testing.assert_allclose(model.distances(vectors[:50]), expected, rtol=2e-3)
    weights, constants = model.discriminant()
    assert (vectors[:50] @ weights.T + constants).argmax(1).tolist() == expected.argmin(1).tolist()


@pytest.mark.parametrize("model", ["knn", "anfis", "bp_mlp"])
def test_two_in_a_hundred_new_rows_are_unfamiliar_and_far_ones_all(cytolab, tmp_path, model):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(6000, 3)) + np.arange(6000)[:, None] % 2, columns=list("abc"))
    rows[:4000].assign(label=np.arange(4000) % 2).to_csv(tmp_path / "t.csv", index=False)
    quick = ["trainer.max_epochs=2", "report=false"]
    cytolab(
        "train", f"model={model}", "data=table", f"data.root={tmp_path / 't.csv'}", *quick, f"output={tmp_path / 'r'}"
    )
    classifier = package.load(tmp_path / "r")
    assert 0.005 < classifier.predict(rows[4000:])["unfamiliar"].mean() < 0.04
    far = classifier.predict(rows[:50] * [1, 1, 0] + [0, 0, 9])
    assert far["unfamiliar"].all() and (far["strangeness"] > 1).all()


def test_the_warning_needs_far_more_than_at_home_and_more_than_chance():
    assert [bool(unfamiliar_warning(*own)) for own in ((1, 1), (1, 5), (50, 1000), (3, 3), (150, 1000))] == [
        0,
        0,
        0,
        1,
        1,
    ]


def test_a_strange_batch_is_the_first_line_and_onnx_agrees(cytolab, resnet_run, tmp_path, capsys):
    cytolab("export", f"run={resnet_run}", f"output={tmp_path / 'm.onnx'}")
    capsys.readouterr()
    for name, change in {"home": np.copy, "away": inverted}.items():
        cells = laboratory(tmp_path / name, 1, change=change)
        (cells / "readme.txt").write_text("passed over, and noted")
        cytolab("predict", f"run={resnet_run}", f"input={cells}", f"output={tmp_path / name}.csv", "exact=true")
        first = capsys.readouterr().out.splitlines()[0]
        assert (first.startswith("Warning") and "cytolab adapt" in first) == (name == "away")
    table, frame = pd.read_csv(tmp_path / "away.csv"), package.load(resnet_run).inputs[0].frame
    images = np.stack([frame(np.asarray(Image.open(cells / name))) for name in table["image"]])
    found = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["strangeness", "unfamiliar"], {"image": images})
    np.testing.assert_allclose(found[0], table["strangeness"], rtol=1e-3)
    assert found[1].tolist() == table["unfamiliar"].tolist()


def test_softening_is_a_gaussian_blur_of_the_foreign_images_alone():
    images = np.random.default_rng(0).integers(0, 256, (2, 101, 101, 3), np.uint8)
    home, foreign = softened_if_foreign(torch.tensor(images), torch.tensor([0.0, 9.0])).numpy()
    np.testing.assert_array_equal(home, images[0])
    blurred = gaussian_filter(images[1].astype(float), (1, 1, 0))
    np.testing.assert_allclose(foreign[5:-5, 5:-5], blurred[5:-5, 5:-5], atol=0.6)


def test_a_giemsa_model_softens_foreign_cells_and_so_does_its_onnx_file(cytolab, tiny, resnet_run, tmp_path):
    cytolab("train", *tiny, "data.stain=giemsa", "model.size=96", "model.lr=0.01", f"output={tmp_path / 'run'}")
    cytolab("export", f"run={tmp_path / 'run'}", f"output={tmp_path / 'm.onnx'}")
    model, images = package.load(tmp_path / "run"), np.random.default_rng(0).integers(0, 256, (4, 96, 96, 3), np.uint8)
    model.exact = True
    soft = model.predict(images).filter(regex="^p_")
    framed = np.stack([model.inputs[0].frame(rgb) for rgb in images])
    (exported,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["probabilities"], {"image": framed})
    np.testing.assert_allclose(exported, soft, atol=1e-4)
    model.members[0].softens = False
    assert not np.allclose(model.predict(images).filter(regex="^p_"), soft, rtol=1e-3, atol=0)
    assert not package.load(resnet_run).members[0].softens


def test_evaluate_lists_all_unknown_classes_scores_the_rest_and_shows_home(cytolab, resnet_run, tmp_path, capsys):
    cells = laboratory(tmp_path / "lab", 1, 5, ["NILM", "yeast", "glandular", "HGSIL"])
    cytolab("evaluate", f"run={resnet_run}", f"data.root={cells}", f"output={tmp_path / 'e'}")
    printed, metrics = capsys.readouterr().out, metrics_of(tmp_path / "e")
    assert "10 cells of glandular, yeast" in printed and metrics["cells"] == 10
    assert metrics["home"]["accuracy"] == metrics_of(resnet_run)["accuracy"] and "at home" in printed
    assert "At home" in (tmp_path / "e/report.html").read_text()


def test_adapt_mends_another_laboratory_and_adds_a_class(cytolab, resnet_run, tmp_path):
    names = ["Normal", "", "", "HSIL"]
    few, more = (laboratory(tmp_path / str(seed), seed, 12, names, inverted) for seed in (1, 2))
    for seed, cells in enumerate((few, more), 3):
        laboratory(cells, seed, 12, ["debris"], lambda rgb: np.random.default_rng(rgb.sum()).permutation(rgb // 2))
    before = package.load(resnet_run).predict(more)
    after = package.adapt(resnet_run, few, tmp_path / "new", settings={"data.normal": ["Normal", "debris"]}).predict(
        more
    )
    truth = after["image"].str.partition("/")[0]
    assert (after["predicted"] == truth).mean() > 0.9 > 0.6 > (before["predicted"] == truth).mean()
    assert after["unfamiliar"].mean() < 0.2 < 0.9 < before["unfamiliar"].mean()
    assert after["flagged"][truth == "HSIL"].all() and not after["flagged"][truth == "debris"].any()
    metrics = metrics_of(tmp_path / "new")
    assert metrics["classes"] == [*GRADES, "debris"] and metrics["cells"] == 36 and metrics["accuracy"] > 0.85
    pd.testing.assert_frame_equal(package.load(tmp_path / "new").predict(more), after)
    shutil.copytree(few, more, dirs_exist_ok=True)
    cytolab("evaluate", f"run={tmp_path / 'new'}", f"data.root={more}", f"output={tmp_path / 'e'}")
    assert metrics_of(tmp_path / "e")["cells"] == 36  # none of those that it was adapted on


def test_adapts_own_score_is_chance_for_labels_that_mean_nothing(cytolab, table, tmp_path):
    cytolab("train", "model=svm", *table, f"output={tmp_path / 'r'}")
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 3)), columns=["area", "darkness", "roundness"])
    noise.assign(label=["normal", "high"] * 60).to_csv(tmp_path / "noise.csv", index=False)
    words = [f"run={tmp_path / 'r'}", f"data.root={tmp_path / 'noise.csv'}", "keep_classes=false"]
    cytolab("adapt", *words, f"output={tmp_path / 'a'}")
    assert 0.3 < metrics_of(tmp_path / "a")["accuracy"] < 0.65 and len(metrics_of(tmp_path / "a")["classes"]) == 2


def test_the_picked_cells_cover_rare_kinds_and_their_labels_adapt(cytolab, resnet_run, tmp_path):
    cells = laboratory(laboratory(tmp_path / "lab", 1, 60, ["Normal"]), 2, 5, ["", "", "", "HSIL"])
    picked = package.adapt(resnet_run, cells, tmp_path / "pick", settings={"pick": 16})
    picked["label"] = picked["image"].str.partition("/")[0]
    assert len(picked) == 16 and (picked["label"] == "HSIL").sum() >= 2 and (tmp_path / "pick/review.html").exists()
    picked.to_csv(tmp_path / "mine.csv", index=False)
    cytolab(
        "adapt",
        f"run={resnet_run}",
        f"data.root={cells}",
        f"data.labels={tmp_path / 'mine.csv'}",
        f"output={tmp_path / 'a'}",
    )
    assert metrics_of(tmp_path / "a")["cells"] == 16
    with pytest.raises(CytolabError, match="label two classes or more"):
        package.adapt(resnet_run, laboratory(tmp_path / "one", 3, 9, ["Normal"]), tmp_path / "b")


def test_each_laboratory_is_tested_by_a_model_of_the_others(cytolab, tiny, tmp_path, capsys):
    names = {
        "a b": GRADES,
        "c": ["NILM", "", "lgsil", "High-grade squamous intraepithelial lesion"],
        "d": ["normal", "", "LSIL", "HSIL"],
    }
    roots = [laboratory(tmp_path / name, seed, 8, own) for seed, (name, own) in enumerate(names.items())]
    cytolab(
        "train",
        *tiny,
        f"data.root=[{','.join(map(str, roots))}]",
        "fold=labs",
        "report=true",
        f"output={tmp_path / 'r'}",
    )
    metrics = metrics_of(tmp_path / "r")
    assert metrics["labs"] == {"a b": 0, "c": 1, "d": 2} and metrics["cells"] == 72
    for lab, number in metrics["labs"].items():
        split = pd.read_csv(tmp_path / f"r/fold{number}/split.csv")
        assert ((split["part"] == "test") == split["image"].str.startswith(f"{lab}/")).all()
    assert "only one laboratory has them: ASCUS" in capsys.readouterr().out
    assert "<td>a b</td>" in (tmp_path / "r/report.html").read_text()
    assert package.load(tmp_path / "r").classes.names == list(GRADES)
    with pytest.raises(CytolabError, match="several laboratories"):
        cytolab("train", *tiny, "fold=labs", f"output={tmp_path / 'one'}")


def test_crops_of_a_known_pixel_size_are_brought_to_the_models(resnet_run, cells):
    model = package.load(resnet_run)
    model.crops["pixel_size"], model.exact = 0.5, True
    images = [Image.open(path) for path in sorted(cells.glob("*/*[0-9].png"))[::6]]
    wide = [np.pad(np.asarray(image.resize((128, 128))), ((70, 70), (70, 70), (0, 0)), "edge") for image in images]
    expected, told, untold = model.predict(images), model.predict(wide, pixel_size=0.25), model.predict(wide)
    assert (told["p_HSIL"] - expected["p_HSIL"]).abs().mean() < 0.3 * (
        untold["p_HSIL"] - expected["p_HSIL"]
    ).abs().mean()
