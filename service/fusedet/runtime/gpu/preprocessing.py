"""Uploads, decodes and resizes a batch of JPEGs, pixels and frames into an engine's input."""

from collections.abc import Iterator

import numpy as np

from fusedet.core.errors import GpuError
from fusedet.runtime.backend import MAX_JPEG_BYTES
from fusedet.runtime.gpu.cuda import DeviceMemory, Event, PinnedMemory, Stream
from fusedet.runtime.gpu.cuda_jpeg import CudaJpegDecoder
from fusedet.runtime.gpu.frame_memory import FrameFinder
from fusedet.runtime.gpu.kernel_arguments import CENTRE_CROP, CHECK_SCAN, LETTERBOX, PICTURE, SCAN
from fusedet.runtime.gpu.kernels import THREADS, Kernel
from fusedet.runtime.gpu.nvjpeg import JpegDecoder, open_hardware
from fusedet.spec.detector_io import DetectorIO
from fusedet.spec.options import JpegDecoderName
from fusedet.spec.tensor_io import TensorIO

# Full-size images wait here for the letterbox. A batch that needs more goes through in parts.
POOL_BYTES = 168 << 20
MAX_JPEG_PIXELS: dict[JpegDecoderName, int] = {
    "nvjpeg": (POOL_BYTES - MAX_JPEG_BYTES) // 3,
    "cuda": (POOL_BYTES - MAX_JPEG_BYTES) // 10,  # 3 bytes of RGB, 6 of workspace, and its padding
    "cpu": 0,
}
_ALIGNMENT = 256


def best_decoder() -> tuple[JpegDecoderName, GpuError | None]:
    """The JPEG decoder for this GPU, and why that is not its hardware, if it is not."""
    try:
        open_hardware()
    except GpuError as error:
        return "cuda", error
    return "nvjpeg", None


class Preprocessor:
    def __init__(self, stream: Stream, max_batch: int, decoder: JpegDecoderName) -> None:
        self._stream, self._pool = stream, DeviceMemory(POOL_BYTES)
        # JPEGs are checked on a second stream, alongside decoding and inference, to save time.
        self._checking, self._uploaded = Stream(), Event()
        self._decoder = JpegDecoder(max_batch) if decoder == "nvjpeg" else None
        self._cuda_decoder = CudaJpegDecoder(max_batch) if decoder == "cuda" else None
        self._host_table = PinnedMemory(max_batch * PICTURE.itemsize)
        self._device_table = DeviceMemory(max_batch * PICTURE.itemsize)
        self._images = self._host_table.array.view(PICTURE)
        self._scan_table = PinnedMemory(max_batch * SCAN.itemsize)
        self._scans = self._scan_table.array.view(SCAN)
        self._copies = np.zeros((3, max_batch), np.uint64)
        self._letterbox, self._stretch = (
            Kernel(name, LETTERBOX) for name in ("letterbox", "stretch")
        )
        self._crop = Kernel("centre_crop", CENTRE_CROP)
        self._check_scan = Kernel("check_scan", CHECK_SCAN)
        self._refused: list[int] = []
        self._frames = FrameFinder()

    def enqueue(self, jobs: np.ndarray, layout: DetectorIO, images: int) -> None:
        """Starts filling the engine's input at the address `images`. The stream must be idle."""
        table, packed = self._device_table.address, layout.pixels == "packed"
        resize = self._stretch if layout.antialiases else self._letterbox
        resize.arguments[()] = table, images, layout.width, layout.height, packed
        self._enqueue(jobs, np.arange(len(jobs)), resize, layout.width * layout.height)

    def enqueue_crops(self, jobs: np.ndarray, rows: np.ndarray, io: TensorIO, images: int) -> None:
        """Like `enqueue`, for the JPEGs and frames that fill these rows of a classifier's input."""
        assert io.preprocessing and io.image_size
        (height, width), how, table = io.image_size, io.preprocessing, self._device_table.address
        is_cubic = how.interpolation == "bicubic"
        self._crop.arguments[()] = table, images, width, height, is_cubic, how.mean, how.std
        self._enqueue(jobs, rows, self._crop, width * height)

    def decode(self, jobs: np.ndarray) -> Iterator[tuple[int, slice]]:
        """Yields a table of PICTUREs and its jobs. Enqueue its readers before taking the next."""
        first = 0
        for count in self._decode_in_parts(jobs, np.arange(len(jobs))):
            yield self._device_table.address, slice(first, first := first + count)

    def _enqueue(self, jobs: np.ndarray, slots: np.ndarray, resize: Kernel, area: int) -> None:
        for count in self._decode_in_parts(jobs, slots):
            resize.launch(self._stream, -(-area // THREADS), count)

    def _decode_in_parts(self, jobs: np.ndarray, slots: np.ndarray) -> Iterator[int]:
        """Yields the number of pictures in the table, each time that it has been filled."""
        # A JPEG's place in the pool holds its pixels, then the file, and then any workspace.
        geometry, file_bytes = jobs["geometry"], jobs["size"] * jobs["is_jpeg"]
        pixel_bytes = geometry[:, 0].astype(np.int64) * geometry[:, 1] * 3
        if has_frames := np.count_nonzero(jobs["colours"]):
            pixel_bytes[jobs["colours"] > 0] = 0  # They are read where they lie.
        sizes = (pixel_bytes + file_bytes + (_ALIGNMENT - 1)) & -_ALIGNMENT
        workspaces = sizes
        if self._cuda_decoder:
            sizes = sizes + self._cuda_decoder.workspace_bytes(jobs)
        ends = sizes.cumsum()
        starts, files = ends - sizes, pixel_bytes * jobs["is_jpeg"]
        self._scans["size"][: len(jobs)], self._refused, first = file_bytes, [], 0
        frames = self._find_frames(jobs) if has_frames else None
        while first < len(jobs):
            if first:
                self._stream.synchronize()
                self._checking.synchronize()
            part = slice(first, int(ends.searchsorted(starts[first] + POOL_BYTES, "right")))
            pixels = starts[part] + (self._pool.address - int(starts[first]))
            self._describe(
                jobs[part], slots[part], pixels, None if frames is None else frames[part]
            )
            self._enqueue_part(jobs[part], part, pixels, pixels + files[part], workspaces[part])
            yield part.stop - first
            first = part.stop

    def undecoded(self, count: int) -> list[int]:
        """The indices of the jobs that failed to decode. Call it after every `enqueue`.

        Their results must be discarded, since their slots may hold other requests' pixels.
        """
        if self._cuda_decoder:
            self._stream.synchronize()
            return self._refused + self._cuda_decoder.undecoded(count)
        self._checking.synchronize()
        return self._refused + self._scans["unsound"][:count].nonzero()[0].tolist()

    def _find_frames(self, jobs: np.ndarray) -> np.ndarray:
        """The address of each job's frame, or 0. A frame that is out of reach is refused."""
        addresses, own = np.zeros(len(jobs), np.int64), jobs["colours"].nonzero()[0]
        addresses[own] = self._frames.find(jobs["address"][own].tolist())
        self._refused += own[addresses[own] == 0].tolist()
        return addresses

    def _describe(
        self, jobs: np.ndarray, slots: np.ndarray, pixels: np.ndarray, frames: np.ndarray | None
    ) -> None:
        images = self._images[: len(jobs)]
        images["pixels"], images["geometry"] = pixels, jobs["geometry"]
        images["slot"], images["colours"] = slots, jobs["colours"]
        if frames is not None:
            np.copyto(images["pixels"], frames, "unsafe", where=jobs["colours"] > 0)
            images["geometry"][images["pixels"] == 0, 3] = 0  # With no width, nothing is read.

    def _enqueue_part(
        self,
        jobs: np.ndarray,
        part: slice,
        pixels: np.ndarray,
        uploads: np.ndarray,
        workspace_offsets: np.ndarray,
    ) -> None:
        count, stream, jpegs = len(jobs), self._stream, jobs["is_jpeg"].nonzero()[0]
        images, copies = self._images[:count], self._copies[:, :count]
        copies[0], copies[1], copies[2] = uploads, jobs["address"], jobs["size"]
        if sent := count - int(np.count_nonzero(jobs["colours"])):
            if sent < count:
                copies[:, :sent] = copies[:, jobs["colours"] == 0]
            self._checking.upload_all(self._copies, sent)
        if len(jpegs) < sent or self._cuda_decoder:  # Only nvJPEG reads from the host itself.
            self._uploaded.record(self._checking)
            stream.wait_for(self._uploaded)
        if self._cuda_decoder:
            stream.upload(self._device_table.address, self._host_table.address, images.nbytes)
            workspaces = pixels + workspace_offsets
            self._cuda_decoder.decode(stream, jobs, part.start, uploads, pixels, workspaces)
            return
        self._scans["file"][part] = uploads
        self._check_scan.arguments["scans"] = self._scan_table.address + part.start * SCAN.itemsize
        self._check_scan.launch(self._checking, count)
        stream.upload(self._device_table.address, self._host_table.address, images.nbytes)
        if len(jpegs):
            assert self._decoder, "a backend with no decoder is sent pixels only"
            refused = self._decoder.decode(jobs.take(jpegs), pixels[jpegs], stream)
            self._refused += [part.start + jpegs[at] for at in refused]
