"""nvJPEG's hardware decoder, through ctypes: cuda-python has no binding."""

import ctypes
import functools
from ctypes import byref, c_int, c_uint, c_void_p

import numpy as np
from cuda import pathfinder

from fusedet.core.errors import INSTALL_GPU_PACKAGES, GpuError
from fusedet.runtime.gpu.cuda import OUT_OF_MEMORY, Event, Stream

_HARDWARE, _INTERLEAVED_RGB = 3, 5
_INTERPOLATE_CHROMA = 1 << 5  # as libjpeg does
_ALLOCATOR_FAILURE = 5
_IMAGE = np.dtype([("channel", "u8", (4,)), ("pitch", "u8", (4,))])


def _load() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("nvjpeg").abs_path)
    except (RuntimeError, OSError) as error:
        raise GpuError(f"nvJPEG is missing. {INSTALL_GPU_PACKAGES}") from error
    library.nvjpegDecodeBatched.argtypes = [c_void_p] * 6
    return library


@functools.cache
def open_hardware() -> tuple[ctypes.CDLL, c_void_p]:
    """The library and its handle. Raises GpuError where there is no hardware decoder."""
    library, handle, flags = _load(), c_void_p(), c_uint(_INTERPOLATE_CHROMA)
    if status := library.nvjpegCreateEx(_HARDWARE, None, None, flags, byref(handle)):
        raise GpuError(
            f"nvJPEG finds no hardware decoder (status {status}). A100, A30, Ada, Hopper and "
            "later have one; a container needs NVIDIA_DRIVER_CAPABILITIES=compute,utility,video."
        )
    return library, handle


class JpegDecoder:
    """One worker's decoder. nvJPEG does not report corrupt data: see check_scan.cu."""

    def __init__(self, max_batch: int) -> None:
        self._library, self._handle = open_hardware()
        self._stream, self._state, self._done = Stream(), c_void_p(), Event()
        _check(self._library.nvjpegJpegStateCreate(self._handle, byref(self._state)))
        self._prepared_for = 0
        self._files, self._sizes = np.zeros((2, max_batch), np.uint64)
        images = np.zeros(max_batch, _IMAGE)
        self._outputs, self._pitches = images["channel"][:, 0], images["pitch"][:, 0]
        self._tables = [table.ctypes.data for table in (self._files, self._sizes, images)]

    def decode(self, jobs: np.ndarray, outputs: np.ndarray, reader: Stream) -> list[int]:
        """Decodes to tightly packed RGB, not rotated. Returns the indices of the refused files.

        The hardware may not wait for earlier work on a stream, so the outputs must be idle.
        """
        refused = []
        if not self._decode_all(jobs, outputs):  # One bad header fails the whole batch.
            for at in range(len(jobs)):
                self._stream.synchronize()
                if not self._decode_all(jobs[at : at + 1], outputs[at : at + 1]):
                    refused.append(at)
        self._done.record(self._stream)
        reader.wait_for(self._done)
        return refused

    def _decode_all(self, jobs: np.ndarray, outputs: np.ndarray) -> bool:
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
        self._prepared_for = 0 if status else count
        return not status


def _check(status: int) -> None:
    if status == _ALLOCATOR_FAILURE:
        raise GpuError(OUT_OF_MEMORY)
    if status:
        raise GpuError(f"nvJPEG failed with status {status}. Use --decoder cpu to do without it.")
