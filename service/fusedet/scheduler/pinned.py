"""Host memory from which a GPU can copy jobs' inputs at full speed."""

import mmap
import weakref

import numpy as np

from fusedet.runtime.backend import Pin


class PinnedBuffer:
    """Maps a descriptor, or new memory for -1, and keeps it page-locked while this object lives."""

    def __init__(self, descriptor: int, size: int, pin: Pin | None) -> None:
        self.memory = np.frombuffer(mmap.mmap(descriptor, size), np.uint8)
        if pin:
            unpin = pin(self.memory.ctypes.data, self.memory.size)
            # The argument keeps the memory mapped until it is unpinned.
            weakref.finalize(self, lambda _memory: unpin(), self.memory).atexit = False
