"""Decodes JPEGs, draws on them and encodes them again, all on the GPU."""

import functools
import logging

import numpy as np

from fusedet.core.errors import GpuError
from fusedet.runtime.backend import UNDECODED, BatchOutput
from fusedet.runtime.drawing_jobs import MAX_MARK_BYTES, MAX_PIXELS, PackedMarks, unpack_drawings
from fusedet.runtime.gpu.cuda import DeviceMemory, Stream
from fusedet.runtime.gpu.kernel_arguments import DRAW
from fusedet.runtime.gpu.kernels import THREADS, Kernel
from fusedet.runtime.gpu.nvjpeg import JpegEncoder
from fusedet.runtime.gpu.preprocessing import Preprocessor

_log = logging.getLogger(__name__)
_NO_FILE = np.empty(0, np.uint8)


class DrawingRunner:
    """It takes no memory until its first job. A job that it cannot do is reported as undecoded."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def run(self, jobs: np.ndarray, preprocessor: Preprocessor | None) -> BatchOutput:
        assert preprocessor
        jpegs, marks = unpack_drawings(jobs)
        sizes = jobs["geometry"][:, :2].tolist()
        files = list(map(self._try_to_paint, preprocessor.decode(jpegs), marks, sizes))
        self._stream.synchronize()
        for at in preprocessor.undecoded(len(jobs)):
            files[at] = _NO_FILE
        counts = np.array([len(each) or UNDECODED for each in files], np.int32)
        return BatchOutput(counts, np.concatenate(files), 0)

    def _try_to_paint(self, picture: int, marks: PackedMarks, size: list[int]) -> np.ndarray:
        try:
            return self._painter.paint(picture, marks, *size) if self._painter else _NO_FILE
        except GpuError as error:  # If the GPU is lost, `run` raises too.
            _warn_once(str(error))
            return _NO_FILE

    @functools.cached_property
    def _painter(self) -> "_Painter | None":
        try:
            return _Painter(self._stream)
        except GpuError as error:
            _warn_once(str(error))
            return None


class _Painter:
    def __init__(self, stream: Stream) -> None:
        self._stream, self._encoder = stream, JpegEncoder(stream)
        self._marks, self._canvas = DeviceMemory(MAX_MARK_BYTES), DeviceMemory(3 * MAX_PIXELS)
        self._kernel = Kernel("draw", DRAW, marks=self._marks.address, out=self._canvas.address)

    def paint(self, picture: int, marks: PackedMarks, width: int, height: int) -> np.ndarray:
        if marks.size:
            self._stream.upload(self._marks.address, marks.address, marks.size)
        self._kernel.arguments["picture"], self._kernel.arguments["count"] = picture, marks.number
        self._kernel.launch(self._stream, -(-width * height // THREADS))
        return self._encoder.encode(self._canvas.address, width, height)


@functools.cache
def _warn_once(cause: str) -> None:
    _log.warning("An annotated image is left to the CPU. %s", cause)
