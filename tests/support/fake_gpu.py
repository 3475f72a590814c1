"""Makes the CPU backend take JPEGs as a GPU does, and report some of them as undecoded."""

import ctypes
import io
from dataclasses import replace

import numpy as np
from PIL import Image

from fusedet.loader import cpu
from fusedet.runtime.backend import UNDECODED, BatchOutput
from fusedet.runtime.drawing_jobs import DRAWING_ID, MARK, unpack_drawings
from fusedet.runtime.jobs import memory_of
from fusedet.tasks.registry import task_of
from fusedet.vision.decoding import decode_plain_jpeg

UNDECODABLE_WIDTH, DRAWN_BY = 123, b"the stand-in"


class JpegWorker:
    def __init__(self, worker, models):
        self._worker, self._tasks = worker, {each.id: task_of(each.spec) for each in models}

    def run(self, jobs):
        if jobs["model"][0] == DRAWING_ID:
            return draw(jobs)
        jobs, held, undecoded = jobs.copy(), [], []
        for at in np.flatnonzero(jobs["is_jpeg"]):
            job = jobs[at]
            width, _, orientation, *place = job["geometry"].tolist()
            pixels = decode_plain_jpeg(memory_of(job).tobytes(), orientation)
            held.append(
                np.frombuffer(b"".join(self._tasks[job["model"]].prepare(pixels).parts), "u1")
            )
            job["address"], job["size"] = held[-1].ctypes.data, held[-1].size
            job["geometry"][:3] = *place[:2], 1
            if width == UNDECODABLE_WIDTH:
                undecoded.append(at)
        return self._worker.run(jobs).discarding(undecoded)


def draw(jobs):
    """Each file gets its marks as solid rectangles, and a comment that says who drew it."""
    files = []
    for job, marks in zip(*unpack_drawings(jobs), strict=True):
        width, _, orientation, *_ = job["geometry"].tolist()
        pixels = decode_plain_jpeg(memory_of(job).tobytes(), orientation).copy()
        records = MARK.iter_unpack(ctypes.string_at(marks.address, marks.number * MARK.size))
        for left, top, right, bottom, *colour, _ in records:
            pixels[top:bottom, left:right] = colour
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", comment=DRAWN_BY)
        files.append(b"" if width == UNDECODABLE_WIDTH else file.getvalue())
    counts = np.array([len(each) or UNDECODED for each in files], np.int32)
    return BatchOutput(counts, np.frombuffer(b"".join(files), np.uint8), 0)


def load_backend(options, load_cpu_backend=cpu.load_backend):
    """Takes the place of the CPU's `load_backend`."""
    backend = load_cpu_backend(options)
    info = backend.info.model_copy(update={"jpeg_decoder": "nvjpeg", "max_jpeg_pixels": 10**7})
    workers = [JpegWorker(each, info.engines) for each in backend.workers]
    return replace(backend, info=info, workers=workers)
