"""Oriented bounding boxes: an image in, boxes at any angle out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fusedet.spec.tensor_io import FREE, TensorInfo
from fusedet.spec.tensors import Tensors
from fusedet.tasks.detections import Detections, enclosing_boxes
from fusedet.tasks.extras import ExtrasTask, padded
from fusedet.tasks.params import ResolvedParams
from fusedet.vision.boxes import Boxes
from fusedet.vision.geometry import Placement
from fusedet.vision.rotated import corners_of

_CORNERS = TensorInfo(name="corners", dtype="float32", shape=(FREE, FREE, 4, 2))


class ObbTask(ExtrasTask):
    name, noun, kind = "obb", "detector of oriented boxes", "angle"
    shapes, _is_oriented = "oriented_boxes", True

    @property
    def output_tensors(self) -> Sequence[TensorInfo]:
        return *super().output_tensors, _CORNERS

    def to_tensors(self, results: Sequence[Detections]) -> Tensors:
        return {**super().to_tensors(results), _CORNERS.name: padded([r.corners for r in results])}

    def _read(
        self, output: memoryview, place: Placement, origin: tuple[int, int], params: ResolvedParams
    ) -> Boxes:
        """The corners are not clipped to the image, which would leave no rectangle."""
        rows = self._rows(output).astype(float)
        corners = place.to_image(corners_of(rows[:, [0, 1, 2, 3, 6]]))
        upright = enclosing_boxes(corners, place.image_shape)
        return Boxes(upright, rows[:, 4], rows[:, 5].astype(np.int64), corners + origin)

    def _detections(self, boxes: Boxes, place: Placement, params: ResolvedParams) -> Detections:
        assert boxes.extras is not None
        corners = boxes.extras.round(2) if params.rounded else boxes.extras
        upright = enclosing_boxes(corners, place.image_shape)
        return replace(super()._detections(boxes, place, params), boxes=upright, corners=corners)
