"""nvJPEG's hardware decoder and its encoder, through ctypes: cuda-python has no binding."""

import ctypes
import functools
import weakref
from ctypes import byref, c_int, c_size_t, c_uint, c_void_p

import numpy as np
from cuda import pathfinder

from fusedet.core.errors import INSTALL_GPU_PACKAGES, GpuError
from fusedet.runtime.gpu.cuda import OUT_OF_MEMORY, Event, Stream
from fusedet.vision.jpeg import DRAWN_JPEG_QUALITY

_HARDWARE, _INTERLEAVED_RGB, _FULL_CHROMA = 3, 5, 0
_INTERPOLATE_CHROMA = 1 << 5  # as libjpeg does
_ALLOCATOR_FAILURE = 5
_IMAGE = np.dtype([("channel", "u8", (4,)), ("pitch", "u8", (4,))])


@functools.cache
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


class JpegEncoder:
    """Encodes one image at a time, with the settings of `vision.drawing.encode_image`."""

    def __init__(self, stream: Stream) -> None:
        self._library, self._stream, self._image = _load(), stream, np.zeros((), _IMAGE)
        library, on = self._library, c_void_p(stream.address)
        self._handles = handle, state, settings = c_void_p(), c_void_p(), c_void_p()
        _check(library.nvjpegCreateSimple(byref(handle)))
        _check(library.nvjpegEncoderStateCreate(handle, byref(state), on))
        _check(library.nvjpegEncoderParamsCreate(handle, byref(settings), on))
        weakref.finalize(self, _close_encoder, *self._handles).atexit = False
        _check(library.nvjpegEncoderParamsSetQuality(settings, DRAWN_JPEG_QUALITY, on))
        _check(library.nvjpegEncoderParamsSetSamplingFactors(settings, _FULL_CHROMA, on))

    def start(self, pixels: int, width: int, height: int) -> None:
        """Enqueues the encoding of packed RGB, which must stay as it is until `finish`."""
        self._image["channel"][0], self._image["pitch"][0] = pixels, 3 * width
        source = c_void_p(self._image.ctypes.data), _INTERLEAVED_RGB, width, height
        on = c_void_p(self._stream.address)
        _check(self._library.nvjpegEncodeImage(*self._handles, *source, on))

    def finish(self) -> np.ndarray:
        """Waits for the file."""
        on, length = c_void_p(self._stream.address), c_size_t()
        retrieve = functools.partial(
            self._library.nvjpegEncodeRetrieveBitstream, *self._handles[:2]
        )
        _check(retrieve(None, byref(length), on))
        self._stream.synchronize()
        file = np.empty(length.value, np.uint8)
        _check(retrieve(c_void_p(file.ctypes.data), byref(length), on))
        self._stream.synchronize()
        return file[: length.value]


def _close_encoder(handle: c_void_p, state: c_void_p, settings: c_void_p) -> None:
    _load().nvjpegEncoderParamsDestroy(settings)
    _load().nvjpegEncoderStateDestroy(state)
    _load().nvjpegDestroy(handle)


def _check(status: int) -> None:
    if status == _ALLOCATOR_FAILURE:
        raise GpuError(OUT_OF_MEMORY)
    if status:
        raise GpuError(f"nvJPEG failed with status {status}. Use --decoder cpu to do without it.")
