"""Brings a batch of JPEGs and pixels into an engine's input."""

import numpy as np

from fusedet.contract import Layout
from fusedet.runtime.gpu.cuda import DeviceMemory, PinnedMemory, Stream
from fusedet.runtime.gpu.kernel_arguments import LETTERBOX, PICTURE
from fusedet.runtime.gpu.kernels import THREADS, Kernel
from fusedet.runtime.gpu.nvjpeg import JpegDecoder

# Full-size pictures wait here for the letterbox. A batch that needs more goes through in parts.
POOL_BYTES = 160 << 20
MAX_JPEG_PIXELS = 52_000_000
_ALIGNMENT = 256


class Preprocessor:
    def __init__(self, stream: Stream, max_batch: int, decodes: bool) -> None:
        self._stream = stream
        self._decoder = JpegDecoder(stream, max_batch) if decodes else None
        self._pool = DeviceMemory(POOL_BYTES)
        self._host_table = PinnedMemory(max_batch * PICTURE.itemsize)
        self._device_table = DeviceMemory(max_batch * PICTURE.itemsize)
        table = self._host_table.array.view(PICTURE)
        self._pixels, self._geometry, self._slots = (
            table["pixels"],
            table["geometry"],
            table["slot"],
        )
        self._letterbox = Kernel("letterbox", LETTERBOX, pictures=self._device_table.address)

    def enqueue(self, jobs: np.ndarray, layout: Layout, images: int) -> list[int]:
        """The stream must be idle. Returns the positions of the JPEGs that nvJPEG refused."""
        self._letterbox.arguments[()] = (
            self._device_table.address,
            images,
            layout.width,
            layout.height,
            layout.pixels == "packed",
        )
        geometry = jobs["geometry"]
        sizes = (
            geometry[:, 0].astype(np.int64) * geometry[:, 1] * 3 + _ALIGNMENT - 1
        ) & -_ALIGNMENT
        ends = sizes.cumsum()
        starts = ends - sizes
        refused, first = [], 0
        while first < len(jobs):
            if first:
                self._stream.synchronize()
            last = int(ends.searchsorted(starts[first] + POOL_BYTES, "right"))
            count = last - first
            self._pixels[:count] = starts[first:last] + (self._pool.address - starts[first])
            self._geometry[:count], self._slots[:count] = geometry[first:last], range(first, last)
            refused += [first + index for index in self._fill_pool(jobs[first:last])]
            self._stream.upload(
                self._device_table.address, self._host_table.address, count * PICTURE.itemsize
            )
            self._letterbox.launch(self._stream, -(-layout.width * layout.height // THREADS), count)
            first = last
        return refused

    def _fill_pool(self, jobs: np.ndarray) -> list[int]:
        targets, is_jpeg = self._pixels[: len(jobs)], jobs["is_jpeg"]
        if is_jpeg.all():
            return self._decode(jobs, targets)
        jpegs, decoded = np.flatnonzero(is_jpeg), np.flatnonzero(is_jpeg == 0)
        refused = self._decode(jobs[jpegs], targets[jpegs]) if len(jpegs) else []
        columns = (targets, jobs["address"], jobs["size"])
        for target, address, size in zip(
            *(each[decoded].tolist() for each in columns), strict=True
        ):
            self._stream.upload(target, address, size)
        return jpegs[refused].tolist()

    def _decode(self, jobs: np.ndarray, targets: np.ndarray) -> list[int]:
        assert self._decoder, "a backend with no decoder is sent pixels only"
        if self._decoder.decode(jobs, targets):
            return []
        refused = []
        for index in range(len(jobs)):
            self._stream.synchronize()
            if not self._decoder.decode(jobs[index : index + 1], targets[index : index + 1]):
                refused.append(index)
        return refused
