"""Makes the kept boxes' masks on the GPU. Only their bits come to the host."""

from collections.abc import Callable

import numpy as np

from fusedet.runtime.gpu.cuda import PinnedMemory, Stream
from fusedet.runtime.gpu.kernel_arguments import RENDER_MASKS
from fusedet.runtime.gpu.kernels import Kernel
from fusedet.runtime.masks import MASK_JOB
from fusedet.spec.detector_io import DetectorIO
from fusedet.spec.params import MAX_DETECTIONS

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
        # One mask always fits.
        self._bits = PinnedMemory(max(BUFFER_BYTES, layout.height * (layout.width // 8 + 4)))
        self._kernel = Kernel(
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

    def render(self, wait: Callable[[], None], table: np.ndarray, size: int) -> np.ndarray:
        """A `runtime.masks.Render`, once `wait` is given. That must wait for the stream."""
        if size <= len(self._bits.array):
            return self._render_part(wait, table, size)
        bits, offsets = np.empty(size, np.uint8), np.append(table["offset"], size).astype(np.int64)
        first = 0
        while first < len(table):
            start = int(offsets[first])
            last = int(offsets.searchsorted(start + len(self._bits.array), "right")) - 1
            part, end = table[first:last].copy(), int(offsets[last])
            part["offset"] -= start
            bits[start:end], first = self._render_part(wait, part, end - start), last
        return bits

    def _render_part(self, wait: Callable[[], None], table: np.ndarray, size: int) -> np.ndarray:
        self._jobs[: len(table)] = table
        self._kernel.launch(self._stream, len(table), _BLOCKS_PER_MASK)
        wait()
        return self._bits.array[:size]
