"""A CPU worker, which runs batches of jobs on ONNX Runtime."""

import functools
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fusedet.core.errors import Refusal
from fusedet.runtime.backend import BatchOutput
from fusedet.runtime.cpu.gather import gather
from fusedet.runtime.cpu.masks import render_masks
from fusedet.runtime.cpu.rotated_nms import select_rotated
from fusedet.runtime.cpu.session import CpuModel
from fusedet.runtime.jobs import memory_of, parameter_feeds
from fusedet.runtime.masks import add_masks
from fusedet.runtime.tensors import run_requests, tensors_of
from fusedet.spec.detector_io import DetectorIO
from fusedet.spec.tensor_io import TensorIO
from fusedet.spec.tensors import Tensors, join_rows
from fusedet.vision.geometry import Placement
from fusedet.vision.letterbox import letterbox


class CpuWorker:
    def __init__(self, models: Mapping[int, CpuModel]) -> None:
        """The keys are the models' ids in job records."""
        self._models = models

    def run(self, jobs: np.ndarray) -> BatchOutput:
        model = self._models[jobs["model"][0]]
        return _RUNNERS[type(model.layout)](model, model.layout, jobs)


def _run_detector(model: CpuModel, io: DetectorIO, jobs: np.ndarray) -> BatchOutput:
    specs = io.inputs()
    images = np.empty(specs["images"].shape_for(len(jobs)), specs["images"].dtype)
    for job, image in zip(jobs, images, strict=True):
        width, height, _, *placement = job["geometry"].tolist()
        pixels = memory_of(job).reshape(height, width, 3)
        letterbox(pixels, Placement(width, height, *placement), image)
    values = {"images": images, **parameter_feeds(jobs, io)}
    feeds = {name: np.ascontiguousarray(values[name], spec.dtype) for name, spec in specs.items()}
    start, names = time.perf_counter(), io.output_names()
    out = dict(zip(names, model.run(feeds, names, len(jobs)), strict=True))
    selected = select_rotated(out, values) if io.selection == "rotated" else out["selected_indices"]
    seconds = time.perf_counter() - start
    counts, rows = gather(selected, out["boxes"], out["scores"], jobs["max_det"], out.get("extras"))
    found = BatchOutput(counts, rows, seconds)
    if io.extras and (stride := io.extras.mask_stride):
        render = functools.partial(render_masks, out["prototypes"], rows[:, 6:], stride)
        return add_masks(found, jobs, io, render)
    return found


def _run_tensors(model: CpuModel, io: TensorIO, jobs: np.ndarray) -> BatchOutput:
    def infer(requests: list[Tensors]) -> Tensors:
        feeds, names = join_rows(requests), [each.name for each in io.outputs]
        try:
            return dict(zip(names, model.run(feeds, names, len(requests)), strict=True))
        except Exception as error:  # ONNX Runtime's errors have no common type.
            raise Refusal(
                "invalid_tensor", f"The model cannot run on these inputs: {str(error)[:500]}"
            ) from error

    return run_requests(list(map(tensors_of, jobs)), infer)


_RUNNERS: dict[type, Callable[[CpuModel, Any, np.ndarray], BatchOutput]] = {
    DetectorIO: _run_detector,
    TensorIO: _run_tensors,
}
