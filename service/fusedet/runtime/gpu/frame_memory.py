"""GPU memory for decoded frames, which a worker reads in place, even from another process."""

import ctypes
import logging
import os
import struct
import threading
from typing import ClassVar

import numpy as np

from fusedet.core.errors import GpuError
from fusedet.runtime.gpu.cuda import (
    IPC_HANDLE_BYTES,
    DeviceMemory,
    ImportedMemory,
    Stream,
    current_gpu,
)

_log = logging.getLogger(__name__)
_SLAB_BYTES, _BLOCK = 64 << 20, 128 << 10
# The slab's owner and handle, which together identify it; then its address there, and an offset.
_REFERENCE = struct.Struct(f"<Q{IPC_HANDLE_BYTES}sQQ")


class _Slab:
    def __init__(self, size: int, is_shared: bool) -> None:
        self.memory, self.used = DeviceMemory(size), bytearray(size // _BLOCK)
        self.handle = self.memory.export() if is_shared else b""


class FrameMemory:
    """One frame's share of a slab, which is free again once this object is gone."""

    def __init__(self, slab: _Slab, blocks: slice, size: int) -> None:
        self._slab, self._blocks, self.size = slab, blocks, size
        base, offset = slab.memory.address, blocks.start * _BLOCK
        self.address = base + offset
        self.reference = _REFERENCE.pack(os.getpid(), slab.handle, base, offset)

    def __del__(self) -> None:
        # With no lock, since the garbage collector may call this in a thread that holds it.
        self._slab.used[self._blocks] = bytes(self._blocks.stop - self._blocks.start)

    def download(self) -> np.ndarray:
        current_gpu()
        stream, levels = Stream(), np.empty(self.size, np.uint8)
        stream.download(levels.ctypes.data, self.address, self.size)
        stream.synchronize()
        return levels


class FramePool:
    """It grows by slabs and never frees one, so a cancelled job still points to valid memory."""

    def __init__(self, is_shared: bool) -> None:
        """Raises GpuError if it `is_shared` with other processes, and CUDA cannot do that."""
        self._is_shared, self._lock = is_shared, threading.Lock()
        self._slabs = [_Slab(_SLAB_BYTES, is_shared)]

    def allocate(self, size: int) -> FrameMemory:
        count = -(-size // _BLOCK)
        with self._lock:
            for slab in self._slabs:
                if (first := slab.used.find(bytes(count))) >= 0:
                    break
            else:
                slab, first = _Slab(max(_SLAB_BYTES, count * _BLOCK), self._is_shared), 0
                self._slabs.append(slab)
            slab.used[first : first + count] = b"\1" * count
        return FrameMemory(slab, slice(first, first + count), size)


class FrameFinder:
    """One worker's way from a frame's reference to its address in this process."""

    # For all workers, by owner and handle. None stands for a slab that cannot be mapped.
    _mapped: ClassVar[dict[tuple[int, bytes], ImportedMemory | None]] = {}
    _mapping = threading.Lock()

    def __init__(self) -> None:
        self._in_use: list[ImportedMemory] = []

    def find(self, references: list[int]) -> list[int]:
        """Takes their addresses. Gives the frames', which hold until the next call, or else 0."""
        addresses, own, self._in_use = [], os.getpid(), []
        for each in references:
            reference = (ctypes.c_char * _REFERENCE.size).from_address(each)
            owner, handle, base, offset = _REFERENCE.unpack(reference)
            if owner == own:
                addresses.append(base + offset)
            elif slab := self._mapped.get((owner, handle)) or self._map(owner, handle):
                self._in_use.append(slab)
                addresses.append(slab.address + offset)
            else:
                addresses.append(0)
        return addresses

    def _map(self, owner: int, handle: bytes) -> ImportedMemory | None:
        with self._mapping:
            if (owner, handle) not in self._mapped:
                # A mapping keeps the memory of a process that has ended.
                for key in [key for key in self._mapped if not _is_running(key[0])]:
                    del self._mapped[key]
                self._mapped[owner, handle] = _import(owner, handle)
            return self._mapped[owner, handle]


def _import(owner: int, handle: bytes) -> ImportedMemory | None:
    try:
        return ImportedMemory(handle)
    except GpuError as error:
        if _is_running(owner):
            _log.warning("Frames go through the CPU, since GPU memory cannot be shared. %s", error)
        return None


def _is_running(process: int) -> bool:
    return os.path.exists(f"/proc/{process}")
