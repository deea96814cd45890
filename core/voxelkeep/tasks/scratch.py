"""A temporary file for betas that a task needs again, so that a long study does not have to fit in memory."""

import os
import tempfile
import weakref
from collections.abc import Callable
from functools import cached_property, partial
from typing import IO

import numpy as np
import torch
from torch import Tensor


class ScratchFile:
    """Holds tensors in a file that has no name, and so cannot outlive the process.

    The system keeps the file in memory as far as it has room, so reading it back is usually quick.
    """

    @cached_property
    def _stream(self) -> IO[bytes]:
        stream = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (closed with this object)
        weakref.finalize(self, stream.close)
        return stream

    def hold(self, tensor: Tensor) -> Callable[[], Tensor] | None:
        """Writes a tensor, and returns a function that reads it back. Returns None if the disk has no room for it."""
        try:
            offset = self._stream.seek(0, os.SEEK_END)
            np.save(self._stream, tensor.cpu().numpy())
        except OSError:
            return None
        return partial(self._read, offset)

    def _read(self, offset: int) -> Tensor:
        self._stream.seek(offset)
        return torch.from_numpy(np.load(self._stream))
