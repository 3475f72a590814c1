"""A GPU worker: a stream, and its own contexts, inputs and outputs for every engine."""

from collections.abc import Sequence

import numpy as np

from fusedet.runtime.backend import UNDECODED, Outcome
from fusedet.runtime.gpu.cuda import Event, Stream, current_gpu
from fusedet.runtime.gpu.engine import Engine, EngineRunner
from fusedet.runtime.gpu.preprocessing import Preprocessor
from fusedet.runtime.gpu.tensor_runner import TensorRunner
from fusedet.runtime.tensors import run_tensor_jobs
from fusedet.spec.model import DetectorIO

# Spinning answers sooner, and sleeping frees a core when the server is busy.
_MAX_BATCH_TO_SPIN_FOR = 4


class GpuWorker:
    def __init__(self, engines: Sequence[Engine], decodes_jpegs: bool = False) -> None:
        self._gpu, self._stream = current_gpu(), Stream()
        detectors = [engine for engine in engines if isinstance(engine.layout, DetectorIO)]
        if detectors:
            max_batch = max(engine.max_batch for engine in detectors)
            self._preprocessor = Preprocessor(self._stream, max_batch, decodes_jpegs)
        self._runners = [
            (EngineRunner if engine in detectors else TensorRunner)(engine, self._stream)
            for engine in engines
        ]
        self._started, self._spinning, self._sleeping = Event(), Event(), Event(sleeps=True)

    def run(self, jobs: np.ndarray) -> Outcome:
        self._gpu.use_in_this_thread()
        runner = self._runners[jobs["model"][0]]
        if isinstance(runner, TensorRunner):
            return run_tensor_jobs(jobs, runner.infer)
        self._preprocessor.enqueue(jobs, runner.layout, runner.images.address)
        self._started.record(self._stream)
        runner.enqueue(jobs)
        finished = self._spinning if len(jobs) <= _MAX_BATCH_TO_SPIN_FOR else self._sleeping
        finished.record(self._stream)
        finished.wait()
        counts = runner.counts[: len(jobs)]
        rows = runner.rows[: counts.sum()]
        if undecoded := self._preprocessor.undecoded(len(jobs)):
            rows = rows[~np.isin(np.arange(len(jobs)).repeat(counts), undecoded)]
            counts[undecoded] = UNDECODED
        return Outcome(counts, rows, finished.seconds_since(self._started))
