"""Makes the kept boxes' masks on the GPU. Only their outlines or bits come to the host."""

from collections.abc import Callable

import numpy as np

from fusedet.runtime.gpu.cuda import DeviceMemory, PinnedMemory, Stream
from fusedet.runtime.gpu.kernel_arguments import RENDER_MASKS, TRACE_OUTLINES
from fusedet.runtime.gpu.kernels import Kernel
from fusedet.runtime.masks import MASK_JOB, SPARE_POINTS
from fusedet.spec.detector_io import DetectorIO
from fusedet.spec.params import MAX_DETECTIONS
from fusedet.vision.masks import BYTES_PER_POINT, bytes_per_row

# A batch of 32 photos needs about 1 MB. One that needs more than this goes through in parts.
BUFFER_BYTES = 8 << 20
_BLOCKS_PER_MASK = 8


class MaskRenderer:
    def __init__(
        self, layout: DetectorIO, max_batch: int, stream: Stream, prototypes: int, detections: int
    ) -> None:
        """`prototypes` is the address of that output, and `detections` that of the kept rows."""
        channels, height, width = layout.extra_outputs()["prototypes"].shape
        self._stream = stream
        self._table = PinnedMemory(max_batch * MAX_DETECTIONS * MASK_JOB.itemsize)
        self._jobs = self._table.array.view(MASK_JOB)
        self._points = PinnedMemory(max_batch * MAX_DETECTIONS * 4)
        largest = layout.height * bytes_per_row(layout.width) + SPARE_POINTS * BYTES_PER_POINT
        self._bits = DeviceMemory(max(BUFFER_BYTES, largest))
        self._out = PinnedMemory(self._bits.size)
        self._trace = Kernel(
            "trace_outlines",
            TRACE_OUTLINES,
            jobs=self._table.address,
            bits=self._bits.address,
            out=self._out.address,
            points=self._points.address,
        )
        self._render = Kernel(
            "render_masks",
            RENDER_MASKS,
            jobs=self._table.address,
            prototypes=prototypes,
            detections=detections,
            bits=self._bits.address,
            channels=channels,
            height=height,
            width=width,
            stride=layout.width // width,
        )

    def render(
        self, wait: Callable[[], None], table: np.ndarray, size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """A `runtime.masks.Render`, once `wait` is given. That must wait for the stream."""
        if size <= self._bits.size:
            return self._render_part(wait, table, size)
        data, points = np.empty(size, np.uint8), np.empty(len(table), np.int32)
        offsets, first = np.append(table["offset"], size).astype(np.int64), 0
        while first < len(table):
            start = int(offsets[first])
            last = int(offsets.searchsorted(start + self._bits.size, "right")) - 1
            part, end = table[first:last].copy(), int(offsets[last])
            part["offset"] -= start
            data[start:end], points[first:last] = self._render_part(wait, part, end - start)
            first = last
        return data, points

    def _render_part(
        self, wait: Callable[[], None], table: np.ndarray, size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        self._jobs[: len(table)] = table
        self._render.launch(self._stream, len(table), _BLOCKS_PER_MASK)
        self._trace.launch(self._stream, len(table))
        wait()
        return self._out.array[:size], self._points.array.view(np.int32)[: len(table)]
