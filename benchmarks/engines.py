"""Times engines alone, on photos that are already in GPU memory."""

import itertools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from benchmarks.stock import StockRunner
from fusedet.core.errors import GpuError
from fusedet.runtime.gpu.cuda import Stream, current_gpu
from fusedet.runtime.gpu.detector_runner import DetectorRunner
from fusedet.runtime.gpu.engine import Engine
from fusedet.runtime.jobs import job_type, pack_job
from fusedet.spec.detector_io import DetectorIO
from fusedet.spec.params import NmsParams, pack_params
from fusedet.tasks.base import ModelInput
from fusedet.vision.geometry import place_image
from fusedet.vision.letterbox import letterbox

BATCHES, STREAMS = (16, 32), (1, 2, 4)
Lane = tuple[Stream, Callable[[], None]]


@dataclass(order=True)
class Timing:
    rate: float
    batch: int
    streams: int


def time_stock(plan: Path, layout: DetectorIO, photos: Path, seconds: float = 0.3) -> list[Timing]:
    current_gpu()
    images = _inputs(layout.model_copy(update={"pixels": "planes"}), photos)

    def lane(batch: int) -> Lane:
        runner = StockRunner(plan, batch)
        runner.stream.upload(runner.input.address, images.ctypes.data, runner.input.size)
        runner.enqueue()
        runner.stream.synchronize()
        try:
            graph = runner.stream.capture(runner.enqueue)
        except (GpuError, RuntimeError):
            if not layout.stretches:
                raise
            return runner.stream, runner.enqueue  # TensorRT cannot capture some transformers.
        return runner.stream, lambda: runner.stream.launch(graph)

    return _sweep(lambda batch: [lane(batch) for _ in range(max(STREAMS))], seconds)


def time_ours(engine: Engine, photos: Path, seconds: float = 0.3, **params: float) -> list[Timing]:
    """With NMS, and with the kept rows gathered to the host."""
    layout, images = engine.layout, _inputs(engine.layout, photos)
    parameters = pack_params(NmsParams(**params), None, layout.classes)
    job = pack_job(0, 0, 0, 0, ModelInput([], 1), parameters)
    runners = [
        (stream := Stream(), DetectorRunner(engine, layout, stream)) for _ in range(max(STREAMS))
    ]
    for stream, runner in runners:
        stream.upload(
            runner.images.address, images.ctypes.data, min(runner.images.size, images.nbytes)
        )
        stream.synchronize()

    def lanes(batch: int) -> list[Lane]:
        jobs = np.frombuffer(job * batch, job_type(layout.classes))
        return [(stream, lambda runner=runner: runner.enqueue(jobs)) for stream, runner in runners]

    timings = _sweep(lanes, seconds)
    if not runners[0][1].counts.sum():
        raise RuntimeError("the engine found nothing in the photos")
    return timings


def _inputs(layout: DetectorIO, photos: Path) -> np.ndarray:
    spec = layout.inputs()["images"]
    images = np.empty(spec.shape_for(max(BATCHES)), spec.dtype)
    for image, photo in zip(images, itertools.cycle(sorted(photos.glob("*.jpg")))):
        pixels = cv2.imread(str(photo), cv2.IMREAD_COLOR_RGB)
        letterbox(pixels, place_image(*pixels.shape[1::-1], layout.width, layout.height), image)
    return images


def _sweep(make_lanes: Callable[[int], list[Lane]], seconds: float) -> list[Timing]:
    timings = []
    for batch in (1, *BATCHES):
        lanes = make_lanes(batch)
        _runs_a_second(lanes, seconds / 4)
        for streams in STREAMS if batch > 1 else (1,):
            timings.append(Timing(batch * _runs_a_second(lanes[:streams], seconds), batch, streams))
    return timings


def _runs_a_second(lanes: Sequence[Lane], seconds: float) -> float:
    def run(lane: Lane) -> int:
        current_gpu()
        (stream, enqueue), runs = lane, 0
        while time.perf_counter() < start + seconds:
            for _ in range(4):
                enqueue()
            stream.synchronize()
            runs += 4
        return runs

    with ThreadPoolExecutor(len(lanes)) as threads:
        start = time.perf_counter()
        return sum(threads.map(run, lanes)) / (time.perf_counter() - start)
