"""Files, to one table of samples, to splits, to batches."""

from typing import Any

__all__ = ["CellDataModule"]


def __getattr__(name: str) -> Any:
    if name != "CellDataModule":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .module import CellDataModule  # Lightning takes seconds to import

    return CellDataModule
