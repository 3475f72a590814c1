"""A GPU worker: a CUDA stream, with its own contexts, inputs and outputs for every engine."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fusedet.runtime.backend import BatchOutput
from fusedet.runtime.drawing_jobs import DRAWING_ID
from fusedet.runtime.gpu.cuda import Stream, current_gpu
from fusedet.runtime.gpu.detector_runner import DetectorRunner
from fusedet.runtime.gpu.drawing_runner import DrawingRunner
from fusedet.runtime.gpu.engine import Engine
from fusedet.runtime.gpu.preprocessing import Preprocessor
from fusedet.runtime.gpu.tensor_runner import TensorRunner
from fusedet.spec.detector_io import DetectorIO
from fusedet.spec.options import JpegDecoderName
from fusedet.spec.tensor_io import TensorIO


class GpuWorker:
    def __init__(self, engines: Mapping[int, Engine], decoder: JpegDecoderName = "cpu") -> None:
        """The keys of `engines` are the model ids that job records use."""
        self._gpu, self._stream = current_gpu(), Stream()
        batches = [each.max_batch for each in engines.values() if each.layout.image_size]
        # A preprocessor uses much memory, so all the engines that take images share one.
        self._preprocessor = Preprocessor(self._stream, max(batches), decoder) if batches else None
        self._runners: dict[int, DetectorRunner | TensorRunner | DrawingRunner] = {
            model_id: _RUNNERS[type(engine.layout)](engine, engine.layout, self._stream)
            for model_id, engine in engines.items()
        }
        self._runners[DRAWING_ID] = DrawingRunner(self._stream, max(batches, default=0))

    def run(self, jobs: np.ndarray) -> BatchOutput:
        self._gpu.use_in_this_thread()
        return self._runners[jobs["model"][0]].run(jobs, self._preprocessor)


_RUNNERS: dict[type, Callable[[Engine, Any, Stream], DetectorRunner | TensorRunner]] = {
    DetectorIO: DetectorRunner,
    TensorIO: TensorRunner,
}
