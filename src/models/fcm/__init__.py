"""Fuzzy c-means, and its starts by PSO and GA."""

from .algorithm import fuzzy_c_means

__all__ = ["fuzzy_c_means"]
