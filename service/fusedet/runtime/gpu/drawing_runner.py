"""Decodes JPEGs, draws on them and encodes them again, all on the GPU."""

import functools
import logging
from collections.abc import Iterable

import numpy as np

from fusedet.core.errors import GpuError
from fusedet.runtime.backend import UNDECODED, BatchOutput
from fusedet.runtime.drawing_jobs import MAX_MARK_BYTES, MAX_PIXELS, PackedMarks, unpack_drawings
from fusedet.runtime.gpu.cuda import DeviceMemory, Event, Stream
from fusedet.runtime.gpu.kernel_arguments import DRAW
from fusedet.runtime.gpu.kernels import THREADS, Kernel
from fusedet.runtime.gpu.nvjpeg import JpegEncoder
from fusedet.runtime.gpu.preprocessing import Preprocessor

_log = logging.getLogger(__name__)
_NO_FILE = np.empty(0, np.uint8)
# An encoder's kernels are small and each waits for the engine's, so several encoders run at once.
# An encoder keeps the memory of its largest image, so only the first takes large ones.
_CANVAS_PIXELS = MAX_PIXELS, *[1920 * 1080] * 3


class DrawingRunner:
    """It takes no memory until its first job. A job that it cannot do is reported as undecoded."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def run(self, jobs: np.ndarray, preprocessor: Preprocessor | None) -> BatchOutput:
        assert preprocessor
        jpegs, marks = unpack_drawings(jobs)
        sizes = jobs["geometry"][:, :2].tolist()
        files, pictures = [_NO_FILE] * len(jobs), preprocessor.decode(jpegs)
        try:
            if self._painter:
                files = self._painter.paint(zip(pictures, marks, sizes, strict=True))
        except GpuError as error:  # If the GPU is lost, what follows raises too.
            _warn_once(str(error))
        list(pictures)  # `undecoded` needs every part to have been decoded.
        self._stream.synchronize()
        for at in preprocessor.undecoded(len(jobs)):
            files[at] = _NO_FILE
        counts = np.array([len(each) or UNDECODED for each in files], np.int32)
        return BatchOutput(counts, np.concatenate(files), 0)

    @functools.cached_property
    def _painter(self) -> "_Painter | None":
        try:
            return _Painter(self._stream)
        except GpuError as error:
            _warn_once(str(error))
            return None


class _Canvas:
    """A picture's memory, with an encoder that has a stream of its own."""

    def __init__(self, pixels: int) -> None:
        self.pixels, self.memory = pixels, DeviceMemory(3 * pixels)
        self.stream, self.drawn = Stream(), Event()
        self.encoder = JpegEncoder(self.stream)


class _Painter:
    def __init__(self, stream: Stream) -> None:
        self._stream, self._marks = stream, DeviceMemory(MAX_MARK_BYTES)
        self._canvases = list(map(_Canvas, _CANVAS_PIXELS))
        self._kernel = Kernel("draw", DRAW, marks=self._marks.address)

    def paint(self, drawings: Iterable[tuple[int, PackedMarks, list[int]]]) -> list[np.ndarray]:
        """Takes each PICTURE's address, its marks and its size. Returns the files."""
        files, busy = list[np.ndarray](), dict[_Canvas, int]()
        try:
            for at, (picture, marks, (width, height)) in enumerate(drawings):
                fitting = [each for each in self._canvases if width * height <= each.pixels]
                canvas = min(fitting, key=lambda each: busy.get(each, -1))
                if canvas in busy:
                    files[busy[canvas]] = canvas.encoder.finish()
                files.append(_NO_FILE)
                busy[canvas] = at
                self._start(canvas, picture, marks, width, height)
            for canvas, at in busy.items():
                files[at] = canvas.encoder.finish()
        except GpuError:
            for canvas in busy:  # or the next batch would draw under an encoder
                canvas.stream.synchronize()
            raise
        return files

    def _start(
        self, canvas: _Canvas, picture: int, marks: PackedMarks, width: int, height: int
    ) -> None:
        if marks.size:
            self._stream.upload(self._marks.address, marks.address, marks.size)
        arguments = self._kernel.arguments
        arguments["picture"], arguments["count"] = picture, marks.number
        arguments["out"] = canvas.memory.address
        self._kernel.launch(self._stream, -(-width * height // THREADS))
        canvas.drawn.record(self._stream)
        canvas.stream.wait_for(canvas.drawn)
        canvas.encoder.start(canvas.memory.address, width, height)


@functools.cache
def _warn_once(cause: str) -> None:
    _log.warning("An annotated image is left to the CPU. %s", cause)
