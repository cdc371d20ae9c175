"""A model of 12-bit images scales new ones as it scaled those, in every command."""

import numpy as np
import pandas as pd
import tifffile
from PIL import Image

import cytolab as package


def save_deep(rgb, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, rgb.astype(np.uint16) << 4)


def test_a_dark_image_alone_is_read_at_the_models_depth(cytolab, cells, tmp_path, capsys):
    for row in pd.read_csv(cells / "labels.csv").head(48).itertuples():
        rgb = np.asarray(Image.open(cells / row.image))
        save_deep(rgb, tmp_path / "deep" / row.label / f"{row.Index}.tif")
    run = tmp_path / "run"
    cytolab("train", "model=svm", "data=tct", f"data.root={tmp_path}/deep", "report=false", f"output={run}")
    assert "48 as 12-bit" in capsys.readouterr().out
    dark = (rgb * 0.24).astype(np.uint8)
    save_deep(dark, tmp_path / "new/dark.tif")
    (tmp_path / "plain").mkdir()
    Image.fromarray(dark).save(tmp_path / "plain/dark.tif")
    for verb in ("predict", "features"):
        for name in ("new", "plain"):
            cytolab(verb, f"run={run}", f"input={tmp_path / name}", f"output={tmp_path}/{verb}_{name}.csv")
        assert (tmp_path / f"{verb}_new.csv").read_text() == (tmp_path / f"{verb}_plain.csv").read_text()
        assert "1 as 12-bit, as the training images were" in capsys.readouterr().out
    model = package.load(run)
    pd.testing.assert_frame_equal(model.predict(dark.astype(np.uint16) << 4), model.predict(dark))
