"""A detector as Ultralytics' `nms=True` exports are: a float image in, and a table of boxes out."""

from collections.abc import Sequence

import numpy as np

from fusedet.core.errors import Refusal
from fusedet.spec.tensor_io import FREE, TensorInfo
from fusedet.spec.tensors import Tensors
from fusedet.tasks.detections import Detections

_ROWS = 300


class ExportForm:
    # Its clients apply their own threshold.
    default_fields = (("conf", 0.001), ("max_det", _ROWS))
    output = TensorInfo(name="output0", dtype="float32", shape=(FREE, _ROWS, 6))

    def __init__(self, size: tuple[int, int]) -> None:
        self.input = TensorInfo(name="images", dtype="float32", shape=(FREE, 3, *size))

    def to_images(self, tensors: Tensors) -> list[np.ndarray]:
        """The fastest engines read 8-bit pixels, which is what such a tensor is made from."""
        planes = tensors[self.input.name]
        if not (planes.min() >= -0.002 and planes.max() <= 1.002):
            raise Refusal("invalid_tensor", "images must hold RGB values from 0 to 1. Scale them.")
        levels = (np.rint(each * 255).clip(0, 255).astype(np.uint8) for each in planes)
        return [np.ascontiguousarray(each.transpose(1, 2, 0)) for each in levels]

    def to_tensors(self, results: Sequence[Detections]) -> Tensors:
        table = np.zeros((len(results), _ROWS, 6), np.float32)
        for rows, found in zip(table, results, strict=True):
            own = np.column_stack([found.boxes, found.confidences, found.class_ids])[:_ROWS]
            rows[: len(own)] = own
        return {self.output.name: table}
