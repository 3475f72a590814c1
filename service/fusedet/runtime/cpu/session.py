"""An optimised graph loaded in ONNX Runtime."""

import threading
from collections.abc import Sequence

import numpy as np
import onnxruntime

from fusedet.core.errors import ModelError
from fusedet.spec.model import ModelIO
from fusedet.spec.tensors import Tensors

RUNTIME_VERSION: str = onnxruntime.__version__


class CpuModel:
    """May be run by several threads at once."""

    def __init__(self, optimized: bytes, layout: ModelIO, threads: int, workers: int = 1) -> None:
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
