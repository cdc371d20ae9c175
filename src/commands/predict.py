"""`cytolab predict`: a trained model's answer for each new image, row or cell in a field."""

from omegaconf import DictConfig

from ..config import plain
from ..inference.predicting import Prediction
from ..outputs import check_file


def run(cfg: DictConfig) -> None:
    check_file(cfg.output, cfg.overwrite, [cfg.input, cfg.groups, cfg.run])  # before the slow reading
    prediction = Prediction(plain(cfg))
    print("\n".join(prediction.run()))
    prediction.check_whole()
