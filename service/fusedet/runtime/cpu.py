"""Runs optimised graphs on ONNX Runtime."""

import ctypes
import threading
import time
from collections.abc import Callable, Sequence

import numpy as np
import onnxruntime

from fusedet.contract import OUTPUTS, Layout
from fusedet.runtime.backend import Outcome, do_nothing
from fusedet.runtime.jobs import parameter_feeds
from fusedet.vision.gathering import gather
from fusedet.vision.geometry import Fit
from fusedet.vision.letterbox import letterbox

RUNTIME_VERSION: str = onnxruntime.__version__


class CpuModel:
    """May be run by several threads at once."""

    def __init__(self, optimized: bytes, layout: Layout, threads: int, workers: int = 1) -> None:
        self.layout, self._running = layout, set[int]()
        self._alone = self._shared = _session(optimized, threads)
        if workers > 1:
            # ONNX Runtime's pool of threads serves all its callers, who work too.
            self._shared = _session(optimized, max(threads - workers, 0) + 1)

    def run(self, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
        """A lone picture gets every core. Under load, the cores do more on separate pictures."""
        self._running.add(caller := threading.get_ident())
        try:
            is_alone = len(self._running) == len(feeds["images"]) == 1
            return (self._alone if is_alone else self._shared).run(OUTPUTS, feeds)
        finally:
            self._running.discard(caller)


def _session(optimized: bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Idle threads would otherwise spin on the cores that decode the next pictures.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(optimized, options, ["CPUExecutionProvider"])


class CpuWorker:
    def __init__(self, models: Sequence[CpuModel]) -> None:
        self._models = models

    def run(self, jobs: np.ndarray, on_launched: Callable[[], None] = do_nothing) -> Outcome:
        on_launched()
        model = self._models[jobs["model"][0]]
        specs = model.layout.inputs()
        images = np.empty(specs["images"].shape_for(len(jobs)), specs["images"].dtype)
        for job, image in zip(jobs, images, strict=True):
            width, height, _, *placement = job["geometry"].tolist()
            memory = (ctypes.c_uint8 * int(job["size"])).from_address(int(job["address"]))
            pixels = np.asarray(memory).reshape(height, width, 3)
            letterbox(pixels, Fit(width, height, *placement), image)
        values = {"images": images, **parameter_feeds(jobs, model.layout)}
        feeds = {
            name: np.ascontiguousarray(values[name], spec.dtype) for name, spec in specs.items()
        }
        start = time.perf_counter()
        selected, boxes, scores = model.run(feeds)
        seconds = time.perf_counter() - start
        return Outcome(*gather(selected, boxes, scores, jobs["max_det"]), seconds)
