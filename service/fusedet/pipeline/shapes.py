"""Gives each image to the input shape that fits it best, for a model that has several."""

from collections.abc import Sequence
from typing import Any, Generic

import numpy as np

from fusedet.core.errors import Refusal
from fusedet.runtime.backend import ServedModel
from fusedet.spec.model import ModelKey
from fusedet.tasks.base import ImageTask, ModelInput, Result
from fusedet.tasks.params import ResolvedParams
from fusedet.tasks.registry import task_of
from fusedet.vision.frames import GpuFrame
from fusedet.vision.geometry import best_input_size
from fusedet.vision.jpeg import PlainJpeg


class ShapeChooser(Generic[Result]):
    """Has an `ImageTask` for each shape, and passes each call to the right one."""

    def __init__(self, served: ServedModel) -> None:
        self._shapes: dict[Any, tuple[ModelKey, Any]] = {
            each.spec.layout.image_size: (each.key, task_of(each.spec))
            for each in (served, *served.other_shapes)
        }
        self._sizes = tuple(self._shapes)

    def prepare(self, pixels: np.ndarray) -> ModelInput:
        return self._choose(*pixels.shape[:2])[1].prepare(pixels)

    def prepare_for_gpu(self, image: PlainJpeg | GpuFrame) -> ModelInput | None:
        return self._choose(image.height, image.width)[1].prepare_for_gpu(image)

    def key_for(self, given: ModelInput) -> ModelKey:
        return self._choose(*given.placement.image_shape)[0]

    def finish(
        self, inputs: Sequence[ModelInput], outputs: Sequence[memoryview], params: ResolvedParams
    ) -> list[Result | Refusal]:
        tasks = [self._choose(*each.placement.image_shape)[1] for each in inputs]
        results: dict[int, Result | Refusal] = {}
        for task in set(tasks):
            own = [at for at, each in enumerate(tasks) if each is task]
            finished = task.finish([inputs[at] for at in own], [outputs[at] for at in own], params)
            results.update(zip(own, finished, strict=True))
        return [results[at] for at in range(len(inputs))]

    def _choose(self, height: int, width: int) -> tuple[ModelKey, ImageTask[Result]]:
        return self._shapes[best_input_size(height, width, self._sizes)]
