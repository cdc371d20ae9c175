"""`cytolab fetch`: downloads what `train` will need, for compute nodes that have no network."""

from omegaconf import DictConfig

from ..models.resnet.network import ImageNetwork
from ..storage import cache_folder
from .classify import member_configs
from .settings import build_data, plain


def run(cfg: DictConfig) -> None:
    from huggingface_hub.constants import HF_HUB_CACHE

    print(f"Data: {build_data(cfg.data).locate()}")
    for model in member_configs(cfg).values():
        uses_embeddings = model.get("inputs") == "embeddings"
        source = plain(cfg.embeddings if uses_embeddings else model)
        if source.get("backbone") and source.get("pretrained", True):
            weights = source.get("weights") or True
            ImageNetwork(source["backbone"], 0, 224, arguments=source.get("backbone_arguments"), weights=weights)
            print(f"Weights: {source['backbone']}")
    print(f"Compute nodes must see {cache_folder()} and {HF_HUB_CACHE}. Set HF_HUB_OFFLINE=1 there.")
