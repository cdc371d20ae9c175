"""An image and its mask, to measurements."""

from .herlev import HERLEV20
from .marrow import MARROW23
from .regions import FeatureSet

FEATURE_SETS: dict[str, FeatureSet] = {"herlev20": HERLEV20, "marrow23": MARROW23}
