"""fusedet's own JPEG decoder, for GPUs that have none in hardware. See decode_jpeg.cu."""

import numpy as np

from fusedet.runtime.gpu.cuda import DeviceMemory, PinnedMemory, Stream
from fusedet.runtime.gpu.kernel_arguments import DECODE_JPEG, JPEG
from fusedet.runtime.gpu.kernels import THREADS, Kernel

_WORKSPACE_HEADER = 256
_PIXELS_PER_THREAD = 8


class CudaJpegDecoder:
    """One worker's decoder. It checks each file as it decodes it."""

    def __init__(self, max_batch: int) -> None:
        self._host_table = PinnedMemory(max_batch * JPEG.itemsize)
        self._device_table = DeviceMemory(max_batch * JPEG.itemsize)
        self._verdicts = PinnedMemory(max_batch * 4)
        self._jpegs = self._host_table.array.view(JPEG)
        self._read, self._transform, self._write = (
            Kernel(name, DECODE_JPEG, jpegs=self._device_table.address)
            for name in ("read_coefficients", "inverse_dct", "write_rgb")
        )

    @staticmethod
    def workspace_bytes(jobs: np.ndarray) -> np.ndarray:
        """Room for a 16-bit coefficient for each sample, however the chroma is sampled."""
        padded = (jobs["geometry"][:, :2].astype(np.int64) + 15) & -16
        return (_WORKSPACE_HEADER + 6 * padded[:, 0] * padded[:, 1]) * jobs["is_jpeg"]

    def decode(
        self,
        stream: Stream,
        jobs: np.ndarray,
        first: int,
        files: np.ndarray,
        pixels: np.ndarray,
        workspaces: np.ndarray,
    ) -> None:
        """Starts decoding to packed RGB, not rotated. `first` is the jobs' place in their batch."""
        count, geometry = len(jobs), jobs["geometry"]
        table, is_turned = self._jpegs[:count], geometry[:, 2:3] >= 5
        table["file"], table["pixels"], table["workspace"] = files, pixels, workspaces
        table["size"] = jobs["size"] * jobs["is_jpeg"]
        table["width"], table["height"] = np.where(is_turned, geometry[:, 1::-1], geometry[:, :2]).T
        stream.upload(self._device_table.address, self._host_table.address, table.nbytes)
        self._read.arguments["unsound"] = self._verdicts.address + 4 * first
        self._read.launch(stream, count)
        # The kernels loop over what is left, so the grid can suit the average image.
        area = int(table["width"].astype(np.int64) @ table["height"]) // count
        self._transform.launch(stream, area // (32 * THREADS) + 1, count)
        self._write.launch(stream, area // (_PIXELS_PER_THREAD * THREADS) + 1, count)

    def undecoded(self, count: int) -> list[int]:
        """The indices of the batch's unsound files. The stream must be idle."""
        return self._verdicts.array.view(np.int32)[:count].nonzero()[0].tolist()
