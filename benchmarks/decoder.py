"""Times nvJPEG's hardware decoder alone, which bounds what a server can do with large files."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from fusedet.core.errors import GpuError
from fusedet.runtime.gpu.cuda import DeviceMemory, Stream, current_gpu, pin, raise_max_connections
from fusedet.runtime.gpu.nvjpeg import JpegDecoder, open_hardware
from fusedet.runtime.local import pack_batch
from fusedet.spec.params import NmsParams, pack_params
from fusedet.tasks.base import ModelInput
from fusedet.vision.geometry import place_image
from fusedet.vision.jpeg import read_plain_jpeg

_BATCH, _THREADS = 32, (1, 2, 4)


def time_decoder(folder: Path, seconds: float = 0.5) -> float | None:
    """Images a second at the best number of threads, or None where there is no such decoder."""
    raise_max_connections()
    current_gpu()
    try:
        open_hardware()
    except GpuError:
        return None
    files = itertools.islice(itertools.cycle(sorted(folder.glob("*.jpg"))), _BATCH)
    jpegs = [read_plain_jpeg(each.read_bytes()) for each in files]
    inputs = [ModelInput.for_gpu(each, place_image(*each[:2], 640, 640)) for each in jpegs]
    jobs, memory = pack_batch(inputs, pack_params(NmsParams(), None, 1), 1)
    unpin = pin(memory.ctypes.data, memory.nbytes)
    sizes = np.array([-(-3 * each.width * each.height // 256) * 256 for each in jpegs])

    def decode(together: threading.Barrier) -> float:
        current_gpu()
        decoder, stream, pixels = JpegDecoder(_BATCH), Stream(), DeviceMemory(int(sizes.sum()))
        outputs = pixels.address + sizes.cumsum() - sizes
        for duration in 0.3, seconds:  # the first to warm up
            together.wait()
            start, images = time.perf_counter(), 0
            while time.perf_counter() < start + duration:
                if decoder.decode(jobs, outputs, stream):
                    raise RuntimeError("nvJPEG refused a file")
                stream.synchronize()
                images += _BATCH
        return images / (time.perf_counter() - start)

    with ThreadPoolExecutor(max(_THREADS)) as threads:
        best = max(sum(threads.map(decode, [threading.Barrier(n, None, 60)] * n)) for n in _THREADS)
    unpin()
    return best
