"""Pose estimation: an image in, boxes with their keypoints out."""

from collections.abc import Sequence
from dataclasses import replace

from fusedet.spec.tensor_io import FREE, TensorInfo
from fusedet.spec.tensors import Tensors
from fusedet.tasks.detections import Detections
from fusedet.tasks.extras import ExtrasTask, padded
from fusedet.tasks.params import ResolvedParams
from fusedet.vision.boxes import Boxes
from fusedet.vision.geometry import Placement


class PoseTask(ExtrasTask):
    name, noun, kind = "pose", "pose model", "keypoints"
    shapes = "keypoints"

    @property
    def summary(self) -> str:
        return f"{super().summary}, {self._shape[0]} keypoints"

    @property
    def output_tensors(self) -> Sequence[TensorInfo]:
        own = TensorInfo(name="keypoints", dtype="float32", shape=(FREE, FREE, *self._shape))
        return *super().output_tensors, own

    def to_tensors(self, results: Sequence[Detections]) -> Tensors:
        return {**super().to_tensors(results), "keypoints": padded([r.keypoints for r in results])}

    @property
    def _shape(self) -> tuple[int, int]:
        return self.extras.width // self.extras.keypoint_size, self.extras.keypoint_size

    def _read(
        self, output: memoryview, place: Placement, origin: tuple[int, int], params: ResolvedParams
    ) -> Boxes:
        rows = self._rows(output)
        points = rows[:, 6:].astype(float).reshape(-1, *self._shape)
        points[..., :2] = place.to_image(points[..., :2]).clip(0, place[:2]) + origin
        return Boxes.in_image(rows, place, points)

    def _detections(self, boxes: Boxes, place: Placement, params: ResolvedParams) -> Detections:
        points = boxes.extras
        assert points is not None
        if params.rounded:
            points[..., :2], points[..., 2:] = points[..., :2].round(2), points[..., 2:].round(5)
        return replace(super()._detections(boxes, place, params), keypoints=points)
