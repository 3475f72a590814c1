"""The shared memory in which one HTTP process hands images to the inference processes."""

import asyncio
import ctypes
import mmap
import os
from collections import deque
from typing import NamedTuple

from fusedet.core.errors import FusedetError

_BLOCK = 16 << 10
_CLOSE_ON_EXEC = 1


def create_shared_memory(size: int) -> int:
    """It has no name, so it needs no /dev/shm and ends with its last user."""
    # Through libc, since conda's Pythons lack os.memfd_create.
    descriptor = ctypes.CDLL(None).memfd_create(b"fusedet", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise FusedetError("Cannot create shared memory. Allow the system call memfd_create.")
    try:
        os.posix_fallocate(descriptor, 0, size)
    except OSError as error:
        os.close(descriptor)
        raise FusedetError(
            f"Cannot reserve {size >> 20} MB of shared memory ({error.strerror}). "
            "Lower --shared-memory-mb or --http-processes, or give fusedet more memory."
        ) from error
    return descriptor


class Region(NamedTuple):
    offset: int
    size: int


class Arena:
    """Only its HTTP process allocates, so there is no lock to be left held."""

    def __init__(self, descriptor: int) -> None:
        self.memory = mmap.mmap(descriptor, 0)
        self._used = bytearray(len(self.memory) // _BLOCK)
        self._waiting: deque[asyncio.Future[None]] = deque()
        self.size = len(self._used) * _BLOCK

    def allocate_at_once(self, size: int) -> Region | None:
        return None if self._waiting else self._take(size)

    async def allocate(self, size: int) -> Region:
        """First come, first served, so that small images cannot starve a large one."""
        if region := self.allocate_at_once(size):
            return region
        loop = asyncio.get_running_loop()
        self._waiting.append(turn := loop.create_future())
        try:
            while True:
                if self._waiting[0] is turn:
                    if region := self._take(size):
                        return region
                    self._waiting[0] = turn = loop.create_future()
                await turn
        finally:
            self._waiting.remove(turn)
            self._wake_first()

    def free(self, region: Region) -> None:
        first, count = region.offset // _BLOCK, -(-region.size // _BLOCK)
        self._used[first : first + count] = bytes(count)
        self._wake_first()

    def _take(self, size: int) -> Region | None:
        count = -(-size // _BLOCK)
        first = self._used.find(bytes(count))
        if first < 0:
            return None
        self._used[first : first + count] = b"\1" * count
        return Region(first * _BLOCK, size)

    def _wake_first(self) -> None:
        if self._waiting and not self._waiting[0].done():
            self._waiting[0].set_result(None)
