import json
import re

import pandas as pd
import torch

from cytolab.models.resnet.network import ImageNetwork


def test_the_page_is_self_contained_and_says_what_the_metrics_say(resnet_run):
    page, metrics = (resnet_run / "report.html").read_text(), json.loads((resnet_run / "metrics.json").read_text())
    assert f"misses {metrics['missed']} of {metrics['abnormal']} abnormal" in page
    assert {source[:11] for source in re.findall(r'(?:src|href)="([^"]*)"', page)} == {"data:image/"}
    assert all(f'alt="{picture}"' in page for picture in ("ROC curve", "Calibration", "Learning curves", "Grad-CAM"))


def test_names_stay_text_in_the_page_and_in_tables(cytolab, table, tmp_path):
    rows = pd.read_csv(table[1].partition("=")[2]).rename(columns={"area": "<script>$\\a$"})
    rows = rows.assign(
        label=rows["label"].replace({"low": "<script>", "high": "=1+1"}), id="=" + rows["id"].astype(str)
    )
    rows.to_csv(tmp_path / "t.csv", index=False)
    cytolab("train", "model=anfis", "data=table", f"data.root={tmp_path}/t.csv", "fold=all", f"output={tmp_path}/run")
    page = (tmp_path / "run/report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page
    for path in (tmp_path / "run").rglob("*.csv"):
        assert not re.search(r'(^|,)"?=', path.read_text(), re.MULTILINE), path


def test_grad_cam_points_at_what_the_network_responds_to():
    network = ImageNetwork("test_resnet", 2, 128).eval()
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.constant_(module.weight, 1 / module.weight[0].numel())
    torch.nn.init.ones_(network.head.weight)
    image = torch.zeros(1, 128, 128, 3, dtype=torch.uint8)
    image[0, :24, 90:] = 255
    row, column = divmod(network.evidence(image, torch.tensor([1])).argmax().item(), 128)
    assert row < 40 and column > 80
