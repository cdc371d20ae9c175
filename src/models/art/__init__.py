"""Fuzzy ART."""

from .algorithm import fuzzy_art
from .rules import Rules

__all__ = ["Rules", "fuzzy_art"]
