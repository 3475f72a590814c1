"""The common part of the tasks that find more than a box for each object."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from fusedet.core.errors import Refusal, or_refusal
from fusedet.spec.detector_io import DetectorIO
from fusedet.spec.model import ModelSpec
from fusedet.spec.options import TaskName
from fusedet.tasks.base import ModelInput
from fusedet.tasks.detect import DetectTask
from fusedet.tasks.detections import Detections
from fusedet.tasks.params import ResolvedParams


class ExtrasTask(DetectTask):
    """A subclass puts its part in `Boxes.extras` in `_read`, and finishes it in `_detections`."""

    kind: ClassVar[str]  # of the layout's `extras`

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        assert self.io.extras
        self.extras = self.io.extras

    @classmethod
    def describes(cls, spec: ModelSpec) -> bool:
        io = spec.layout
        return isinstance(io, DetectorIO) and io.extras is not None and io.extras.kind == cls.kind

    @property
    def label(self) -> str:
        return f"{self.name}, {self.spec.recipe}"

    @property
    def also_serves_as(self) -> TaskName:
        """Version 0.1.0 served these models as plain tensors."""
        return "tensors"

    def finish(
        self, inputs: Sequence[ModelInput], outputs: Sequence[memoryview], params: ResolvedParams
    ) -> Sequence[Detections | Refusal]:
        results = []
        for each, output in zip(inputs, outputs, strict=True):
            boxes = self._confident(self._read(output, each.placement, (0, 0), params), params)
            boxes = boxes.rounded() if params.rounded else boxes
            results.append(or_refusal(self._detections, boxes, each.placement, params))
        return results

    def _rows(self, output: memoryview) -> np.ndarray:
        """A worker's output: each box's six columns, and then its extras."""
        return np.frombuffer(output, np.float32).reshape(-1, 6 + self.extras.width)


def padded(parts: Sequence[np.ndarray | None], fill: object = 0) -> np.ndarray:
    """Stacks the images' arrays, with the rows of each padded to the largest count."""
    arrays = [each for each in parts if each is not None]
    shape = len(arrays), max(map(len, arrays)), *arrays[0].shape[1:]
    stacked = np.full(shape, fill, object if arrays[0].dtype == object else np.float32)
    for at, each in enumerate(arrays):
        stacked[at, : len(each)] = each
    return stacked
