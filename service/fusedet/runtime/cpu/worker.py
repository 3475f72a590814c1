"""Runs optimised graphs on ONNX Runtime."""

import threading
import time
from collections.abc import Sequence

import numpy as np
import onnxruntime

from fusedet.core.errors import ModelError, Refusal
from fusedet.runtime.backend import Outcome
from fusedet.runtime.cpu.gather import gather
from fusedet.runtime.jobs import memory_of, parameter_feeds
from fusedet.runtime.tensors import Tensors, run_tensor_jobs
from fusedet.spec.model import OUTPUTS, DetectorIO
from fusedet.spec.tensor_io import TensorIO
from fusedet.vision.geometry import Placement
from fusedet.vision.letterbox import letterbox

RUNTIME_VERSION: str = onnxruntime.__version__


class CpuModel:
    """May be run by several threads at once."""

    def __init__(
        self, optimized: bytes, layout: DetectorIO | TensorIO, threads: int, workers: int = 1
    ) -> None:
        self.layout, self._running = layout, set[int]()
        self._alone = self._shared = _session(optimized, threads)
        if workers > 1:
            # ONNX Runtime's pool of threads serves all its callers, who work too.
            self._shared = _session(optimized, max(threads - workers, 0) + 1)

    def run(self, feeds: Tensors, outputs: Sequence[str], jobs: int) -> list[np.ndarray]:
        """A lone job gets every core. Under load, the cores do more on separate jobs."""
        self._running.add(caller := threading.get_ident())
        try:
            is_alone = len(self._running) == jobs == 1
            return (self._alone if is_alone else self._shared).run(outputs, feeds)
        finally:
            self._running.discard(caller)

    def infer(self, requests: list[Tensors]) -> Tensors:
        assert isinstance(self.layout, TensorIO)
        feeds, names = requests[0], [each.name for each in self.layout.outputs]
        if len(requests) > 1:
            feeds = {name: np.concatenate([each[name] for each in requests]) for name in feeds}
        try:
            return dict(zip(names, self.run(feeds, names, len(requests)), strict=True))
        except Exception as error:  # Its errors have no common type.
            raise Refusal(
                "invalid_tensor", f"The model cannot run on these inputs: {str(error)[:500]}"
            ) from error


def _session(optimized: bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # Idle threads would otherwise spin on the cores that decode the next images.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        return onnxruntime.InferenceSession(optimized, options, ["CPUExecutionProvider"])
    except Exception as error:
        raise ModelError(
            f"ONNX Runtime cannot load the model: {error}. `fusedet inspect` says more."
        ) from error


class CpuWorker:
    def __init__(self, models: Sequence[CpuModel]) -> None:
        self._models = models

    def run(self, jobs: np.ndarray) -> Outcome:
        model = self._models[jobs["model"][0]]
        if isinstance(model.layout, TensorIO):
            return run_tensor_jobs(jobs, model.infer)
        specs = model.layout.inputs()
        images = np.empty(specs["images"].shape_for(len(jobs)), specs["images"].dtype)
        for job, image in zip(jobs, images, strict=True):
            width, height, _, *placement = job["geometry"].tolist()
            pixels = memory_of(job).reshape(height, width, 3)
            letterbox(pixels, Placement(width, height, *placement), image)
        values = {"images": images, **parameter_feeds(jobs, model.layout)}
        feeds = {
            name: np.ascontiguousarray(values[name], spec.dtype) for name, spec in specs.items()
        }
        start = time.perf_counter()
        selected, boxes, scores = model.run(feeds, OUTPUTS, len(jobs))
        seconds = time.perf_counter() - start
        return Outcome(*gather(selected, boxes, scores, jobs["max_det"]), seconds)
