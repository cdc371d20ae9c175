"""`cytolab fetch`: downloads what `train` will need, for compute nodes that have no network."""

from omegaconf import DictConfig

from ..config import plain
from ..data.data_sets import DataSet
from ..models.resnet.network import ImageNetwork
from ..storage import cache_folder
from ..training.workflows.classification import members_of


def run(cfg: DictConfig) -> None:
    from huggingface_hub.constants import HF_HUB_CACHE

    settings = plain(cfg)
    print(f"Data: {DataSet.of(settings['data']).locate()}")
    for model in members_of(settings["model"]).values():
        source = settings["embeddings"] if model.get("inputs") == "embeddings" else model
        if isinstance(source.get("backbone"), str) and source.get("pretrained", True):
            weights = source.get("weights") or True
            ImageNetwork(source["backbone"], 0, 224, arguments=source.get("backbone_arguments"), weights=weights)
            print(f"Weights: {source['backbone']}")
    print(f"Compute nodes must see {cache_folder()} and {HF_HUB_CACHE}. Set HF_HUB_OFFLINE=1 there.")
