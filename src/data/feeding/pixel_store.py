"""Framed images that are decoded once, with memory that does not grow with the data."""

import os
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from ...storage import cache_folder
from ..reading.images import read_rgb
from .framing import Frame


class PixelStore:
    """Indexed like an N×size×size×3 array. An image is decoded at its first use, into a nameless scratch file.

    Forked loader workers share the file, and the system keeps as much of it in memory as there is room for.
    """

    def __init__(self, paths: Sequence[Path], frame: Frame) -> None:
        self.paths, self.frame = paths, frame
        self.shape = (len(paths), frame.size, frame.size, 3)
        self._record = 3 * frame.size**2 + 1  # the last byte says that the rest is there
        self.use(tempfile.TemporaryFile(dir=cache_folder()))  # noqa: SIM115

    def use(self, file: IO[bytes]) -> None:
        """Processes that open one file decode each image once between them."""
        self._file = file
        weakref.finalize(self, file.close)

    def __reduce__(self) -> tuple[type, tuple]:
        return PixelStore, (self.paths, self.frame)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, rows: Iterable[int] | slice) -> np.ndarray:
        return np.stack(
            [self._image(int(row)) for row in (range(len(self))[rows] if isinstance(rows, slice) else rows)]
        )

    def _image(self, row: int) -> np.ndarray:
        record = os.pread(self._file.fileno(), self._record, row * self._record)
        if len(record) == self._record and record[-1]:
            return np.frombuffer(record, np.uint8)[:-1].reshape(self.shape[1:])
        square = self.frame(read_rgb(self.paths[row]))
        if os.pwrite(self._file.fileno(), square.tobytes(), row * self._record) == square.size:
            os.pwrite(self._file.fileno(), b"\1", row * self._record + square.size)
        return square
