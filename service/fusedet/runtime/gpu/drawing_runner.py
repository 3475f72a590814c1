"""Decodes JPEGs, draws on them and encodes them again, all on the GPU."""

import functools
import logging
from collections.abc import Sequence

import numpy as np

from fusedet.core.errors import GpuError
from fusedet.runtime.backend import UNDECODED, BatchOutput
from fusedet.runtime.drawing_jobs import MAX_MARK_BYTES, PackedMarks, unpack_drawings
from fusedet.runtime.gpu.cuda import DeviceMemory, PinnedMemory, Stream
from fusedet.runtime.gpu.jpeg_encoder import JpegEncoder
from fusedet.runtime.gpu.kernel_arguments import DRAW, DRAWING
from fusedet.runtime.gpu.kernels import Kernel
from fusedet.runtime.gpu.preprocessing import Preprocessor

_log = logging.getLogger(__name__)


class DrawingRunner:
    """It takes no memory until its first job. A job that it cannot do is reported as undecoded."""

    def __init__(self, stream: Stream, max_batch: int) -> None:
        self._stream, self._max_batch = stream, max_batch

    def run(self, jobs: np.ndarray, preprocessor: Preprocessor | None) -> BatchOutput:
        assert preprocessor
        jpegs, marks = unpack_drawings(jobs)
        files, sizes = [b""] * len(jobs), jobs["geometry"][:, :2]
        for pictures, part in preprocessor.decode(jpegs):
            try:
                if self._painter:
                    files[part] = self._painter.paint(pictures, sizes[part], marks[part])
            except GpuError as error:  # If the GPU is lost, what follows raises too.
                _warn_once(str(error))
        self._stream.synchronize()
        for at in preprocessor.undecoded(len(jobs)):
            files[at] = b""
        counts = np.array([len(each) or UNDECODED for each in files], np.int32)
        return BatchOutput(counts, np.frombuffer(b"".join(files), np.uint8), 0)

    @functools.cached_property
    def _painter(self) -> "_Painter | None":
        try:
            return _Painter(self._stream, self._max_batch)
        except GpuError as error:
            _warn_once(str(error))
            return None


class _Painter:
    def __init__(self, stream: Stream, max_batch: int) -> None:
        self._stream, self._marks = stream, DeviceMemory(MAX_MARK_BYTES)
        self._table = PinnedMemory(max_batch * DRAWING.itemsize)
        self._kernel = Kernel("draw", DRAW, drawings=self._table.address)
        self._encoder = JpegEncoder(stream, max_batch)

    def paint(self, pictures: int, sizes: np.ndarray, marks: Sequence[PackedMarks]) -> list[bytes]:
        """Draws on a table of PICTUREs, and returns their files."""
        sources, lengths, numbers = np.array(marks, np.int64).T
        aligned = (lengths + 3) & -4
        if (needed := int(aligned.sum())) > self._marks.size:
            self._marks = DeviceMemory(needed)
        targets = self._marks.address + aligned.cumsum() - aligned
        drawings = self._table.array.view(DRAWING)[: len(marks)]
        drawings["marks"], drawings["count"] = targets, numbers
        copies = np.stack([targets, sources, lengths])[:, lengths > 0].astype(np.uint64, "C")
        if copies.size:
            self._stream.upload_all(copies, copies.shape[1])
        self._kernel.arguments["pictures"] = pictures
        self._kernel.launch(self._stream, len(marks))
        return list(self._encoder.encode(pictures, sizes))


@functools.cache
def _warn_once(cause: str) -> None:
    _log.warning("An annotated image is left to the CPU. %s", cause)
