"""The adaptive neuro-fuzzy inference system (Jang 1993)."""

from .network import ANFIS, anfis_head

__all__ = ["ANFIS", "anfis_head"]
