"""`cytolab export`: a run's model as one ONNX file."""

from omegaconf import DictConfig

from ..inference.classifier import load
from ..inference.exporting import export
from ..outputs import new_file


def run(cfg: DictConfig) -> None:
    with new_file(cfg.output, cfg.overwrite, inputs=[cfg.run]) as output:
        export(load(cfg.run), output)
    print(f"Written to {output}. Its metadata holds the classes, the threshold and how to make each input.")
