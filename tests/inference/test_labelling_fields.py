import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cytolab.data.demo import draw_cell
from cytolab.errors import CytolabError
from cytolab.inference.classifier import load
from cytolab.inference.fields import label_fields


@pytest.fixture
def label(resnet_run, tmp_path):
    """Two fields of four cells that are three times the training images' size. One states 0.5 µm a pixel."""
    random = np.random.default_rng(0)
    field = Image.fromarray(np.hstack([draw_cell(grade, np.zeros(3), random)[0] for grade in range(4)]))
    (tmp_path / "fields").mkdir()
    field.resize((768, 192)).save(tmp_path / "fields/stated.png", dpi=(50800, 50800))
    field.resize((768, 192)).save(tmp_path / "fields/unstated.png", dpi=(300, 300))
    classifier = load(resnet_run)
    fields = classifier.read(tmp_path / "fields")

    def start(known, scale=None, pixel_size=None):
        classifier.crops = {"width": 64.0, "height": 64.0, "fitted": 0.0} | known
        return label_fields(classifier, fields, tmp_path / "out", scale, pixel_size)

    return start


KNOWN = {"stain": "pap", "pixel_size": 2.0}


@pytest.mark.parametrize(
    ("known", "given", "scales", "said"),
    [
        (KNOWN, {}, [0.25, 1], "Scale: 0.25 for 1 of 2 fields, from the pixel size in the file over 2 µm"),
        (KNOWN, {"pixel_size": 1}, [0.5, 0.5], "Scale: 0.5 for 2 of 2 fields, from pixel_size"),
        (KNOWN, {"scale": 0.4, "pixel_size": 1}, [0.4, 0.4], "as given"),
        ({"giemsa": 0.0, "nucleus_radius": 8.0, "nucleus_spread": 0.1}, {}, [1, 1], "pixel size is unknown"),
    ],
)
def test_the_scale_is_given_or_read_or_1_and_never_guessed(label, known, given, scales, said, capsys):
    table = pd.concat(label(known, **given))
    assert table.groupby("image")["scale"].agg(list).tolist() == [[scale] * 4 for scale in scales]
    printed = capsys.readouterr().out
    assert said in printed and "Stain: pap" in printed


@pytest.mark.parametrize("stain", ["pap", "giemsa"])
def test_every_field_is_searched_in_the_runs_stain(label, stain, monkeypatch):
    asked = []
    monkeypatch.setattr("cytolab.inference.fields.find_cells", lambda rgb, stain: asked.append(stain) or [])
    list(label({"stain": stain}))
    assert asked == [stain] * 2


@pytest.mark.parametrize(
    ("known", "given", "cause"),
    [
        (KNOWN, {"scale": 0}, "scale is 0"),
        (KNOWN, {"scale": "big"}, "scale is 'big'"),
        (KNOWN, {"pixel_size": -1}, "pixel_size is -1"),
        (KNOWN, {"pixel_size": 500}, "is 250"),
        (KNOWN | {"pixel_size": 50}, {}, r"stated\.png is 0\.01"),
        ({"stain": "pap"}, {"pixel_size": 0.5}, "does not know its training images'"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(label, known, given, cause, tmp_path):
    with pytest.raises(CytolabError, match=cause):
        label(known, **given)
    assert not (tmp_path / "out").exists()
