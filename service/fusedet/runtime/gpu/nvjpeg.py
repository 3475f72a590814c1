"""nvJPEG's hardware decoder, through ctypes: cuda-python has no binding for it."""

import ctypes
from ctypes import byref, c_int, c_uint, c_void_p
from typing import Any

import numpy as np
from cuda import pathfinder

from fusedet.errors import GpuError
from fusedet.runtime.gpu.cuda import OUT_OF_MEMORY, DeviceMemory, Stream

_HARDWARE, _INTERLEAVED_RGB = 3, 5
_INTERPOLATE_CHROMA = 1 << 5  # as libjpeg does
_ALLOCATOR_FAILURE = 5
_IMAGE = np.dtype([("channel", "u8", (4,)), ("pitch", "u8", (4,))])


_GREY = 128  # in Y, Cb and Cr alike
_Allocate = ctypes.CFUNCTYPE(c_int, ctypes.POINTER(c_void_p), ctypes.c_size_t)
_Free = ctypes.CFUNCTYPE(c_int, c_void_p)


class _Scratch(ctypes.Structure):
    """nvJPEG's device allocator, so that its own copies of pictures can be wiped.

    The hardware stops without a word where a file's data is corrupt or ends early. The rest of
    that picture is then whatever was decoded there before: another request's pixels.
    """

    _fields_ = (("allocate", _Allocate), ("free", _Free))

    def __init__(self, stream: Stream) -> None:
        super().__init__(_Allocate(self._allocate), _Free(self._free))
        self._stream = stream
        self.held: dict[int, DeviceMemory] = {}
        self.lasting: set[int] = set()  # allocated before any picture, so holding none

    def _allocate(self, out: Any, size: int) -> int:
        try:
            memory = DeviceMemory(size)
            self._stream.fill(memory.address, size, _GREY)
            self._stream.synchronize()
        except GpuError:
            return 1
        self.held[memory.address], out[0] = memory, memory.address
        return 0

    def _free(self, address: int) -> int:
        self.held.pop(address, None)
        self.lasting.discard(address)
        return 0

    def wipe(self) -> None:
        for address, memory in self.held.items():
            if address not in self.lasting:
                self._stream.fill(address, memory.size, _GREY)


class JpegDecoder:
    """One for each worker. Raises GpuError where there is no hardware decoder."""

    def __init__(self, stream: Stream, max_batch: int) -> None:
        try:
            self._library = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("nvjpeg").abs_path)
        except (RuntimeError, OSError) as error:
            raise GpuError("nvJPEG is missing. Install it: pip install nvidia-nvjpeg") from error
        self._library.nvjpegDecodeBatched.argtypes = [c_void_p] * 6
        self._stream, self._scratch = stream, _Scratch(stream)
        self._handle, self._state = c_void_p(), c_void_p()
        options = byref(self._scratch), None, c_uint(_INTERPOLATE_CHROMA)
        status = self._library.nvjpegCreateEx(_HARDWARE, *options, byref(self._handle))
        if status and status != _ALLOCATOR_FAILURE:
            raise GpuError(
                f"nvJPEG finds no hardware decoder (status {status}). A100, A30, Hopper and later "
                "have one; a container needs NVIDIA_DRIVER_CAPABILITIES=compute,utility,video."
            )
        _check(status or self._library.nvjpegJpegStateCreate(self._handle, byref(self._state)))
        self._scratch.lasting.update(self._scratch.held)
        self._prepared_for = 0
        self._files, self._sizes = np.zeros((2, max_batch), np.uint64)
        images = np.zeros(max_batch, _IMAGE)
        self._outputs, self._pitches = images["channel"][:, 0], images["pitch"][:, 0]
        self._tables = [table.ctypes.data for table in (self._files, self._sizes, images)]

    def decode(self, jobs: np.ndarray, outputs: np.ndarray) -> bool:
        """Writes tightly packed RGB, as stored. One bad file fails them all.

        The hardware may not wait for earlier work on the stream, so the stream must be idle.
        """
        count, geometry = len(jobs), jobs["geometry"]
        if count != self._prepared_for:
            initialize = self._library.nvjpegDecodeBatchedInitialize
            _check(initialize(self._handle, self._state, c_int(count), 1, _INTERLEAVED_RGB))
        self._files[:count], self._sizes[:count] = jobs["address"], jobs["size"]
        self._outputs[:count] = outputs
        self._pitches[:count] = 3 * np.where(geometry[:, 2] >= 5, geometry[:, 1], geometry[:, 0])
        status = self._library.nvjpegDecodeBatched(
            self._handle, self._state, *self._tables, self._stream.address
        )
        self._scratch.wipe()
        self._prepared_for = 0 if status else count
        return not status


def _check(status: int) -> None:
    if status == _ALLOCATOR_FAILURE:
        raise GpuError(OUT_OF_MEMORY)
    if status:
        raise GpuError(f"nvJPEG failed with status {status}. Use --decoder cpu to do without it.")
