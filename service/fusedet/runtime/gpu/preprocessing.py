"""Brings a batch of JPEGs and pixels into an engine's input."""

import numpy as np

from fusedet.contract import Layout
from fusedet.runtime.backend import MAX_JPEG_BYTES
from fusedet.runtime.gpu.cuda import DeviceMemory, Event, PinnedMemory, Stream
from fusedet.runtime.gpu.kernel_arguments import CHECK_SCAN, LETTERBOX, PICTURE, SCAN
from fusedet.runtime.gpu.kernels import THREADS, Kernel
from fusedet.runtime.gpu.nvjpeg import JpegDecoder

# Full-size pictures wait here for the letterbox. A batch that needs more goes through in parts.
POOL_BYTES = 168 << 20
MAX_JPEG_PIXELS = (POOL_BYTES - MAX_JPEG_BYTES) // 3
_ALIGNMENT = 256


class Preprocessor:
    def __init__(self, stream: Stream, max_batch: int, decodes: bool) -> None:
        self._stream, self._pool = stream, DeviceMemory(POOL_BYTES)
        # Files are checked beside decoding and inference, so a lone request does not wait for it.
        self._checking, self._uploaded = Stream(), Event()
        self._decoder = JpegDecoder(max_batch) if decodes else None
        self._host_table = PinnedMemory(max_batch * PICTURE.itemsize)
        self._device_table = DeviceMemory(max_batch * PICTURE.itemsize)
        self._pictures = self._host_table.array.view(PICTURE)
        self._scan_table = PinnedMemory(max_batch * SCAN.itemsize)
        self._scans = self._scan_table.array.view(SCAN)
        self._copies = np.zeros((3, max_batch), np.uint64)
        self._letterbox = Kernel("letterbox", LETTERBOX)
        self._check_scan = Kernel("check_scan", CHECK_SCAN)
        self._refused: list[int] = []
        self._unchecked: tuple[np.ndarray, slice, np.ndarray] | None = None

    def enqueue(self, jobs: np.ndarray, layout: Layout, images: int) -> None:
        """The stream must be idle. `check_files` must follow."""
        table, packed = self._device_table.address, layout.pixels == "packed"
        self._letterbox.arguments[()] = table, images, layout.width, layout.height, packed
        # A JPEG's place in the pool holds its pixels, and then the file.
        geometry, is_jpeg = jobs["geometry"], jobs["is_jpeg"]
        files = geometry[:, 0].astype(np.int64) * geometry[:, 1] * 3 * is_jpeg
        sizes = (files + jobs["size"] + (_ALIGNMENT - 1)) & -_ALIGNMENT
        ends = sizes.cumsum()
        starts, self._refused, first = ends - sizes, [], 0
        while first < len(jobs):
            if first:
                self.check_files()
                self._stream.synchronize()
                self._checking.synchronize()
            part = slice(first, int(ends.searchsorted(starts[first] + POOL_BYTES, "right")))
            pixels = starts[part] + (self._pool.address - int(starts[first]))
            self._enqueue_part(jobs[part], part, pixels, files[part], layout)
            first = part.stop

    def check_files(self) -> None:
        """Apart from `enqueue`, so that the engine can be launched first."""
        if self._unchecked is None:
            return
        (jobs, part, uploads), self._unchecked = self._unchecked, None
        self._upload(jobs, uploads)
        scans = self._scans[part]
        scans["file"], scans["size"] = uploads, jobs["size"] * jobs["is_jpeg"]
        self._check_scan.arguments["scans"] = self._scan_table.address + part.start * SCAN.itemsize
        self._check_scan.launch(self._checking, len(jobs))

    def undecoded(self, count: int) -> list[int]:
        """The jobs whose slots may hold other requests' pixels."""
        assert self._unchecked is None, "check_files comes first"
        self._checking.synchronize()
        return self._refused + self._scans["unsound"][:count].nonzero()[0].tolist()

    def _enqueue_part(
        self, jobs: np.ndarray, part: slice, pixels: np.ndarray, files: np.ndarray, layout: Layout
    ) -> None:
        count, stream, jpegs = len(jobs), self._stream, jobs["is_jpeg"].nonzero()[0]
        if len(jpegs):  # First, so that the hardware works while the rest is launched.
            assert self._decoder, "a backend with no decoder is sent pixels only"
            refused = self._decoder.decode(jobs.take(jpegs), pixels[jpegs])
            self._refused += [part.start + jpegs[at] for at in refused]
        pictures = self._pictures[:count]
        pictures["pixels"], pictures["geometry"] = pixels, jobs["geometry"]
        pictures["slot"] = range(part.start, part.stop)
        stream.upload(self._device_table.address, self._host_table.address, pictures.nbytes)
        self._unchecked = jobs, part, pixels + files
        if len(jpegs) < count:  # The same copy brings the pixels, which the letterbox needs.
            self.check_files()
            self._uploaded.record(self._checking)
            stream.wait_for(self._uploaded)
        if len(jpegs) and self._decoder:
            stream.wait_for(self._decoder.done)
        self._letterbox.launch(stream, -(-layout.width * layout.height // THREADS), count)

    def _upload(self, jobs: np.ndarray, uploads: np.ndarray) -> None:
        copies = self._copies[:, : len(jobs)]
        copies[0], copies[1], copies[2] = uploads, jobs["address"], jobs["size"]
        self._checking.upload_all(self._copies, len(jobs))
