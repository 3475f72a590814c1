"""Instance segmentation: an image in, boxes with their masks out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import orjson

from fusedet.spec.tensor_io import FREE, TensorInfo
from fusedet.spec.tensors import Tensors
from fusedet.tasks.detections import Detections, outline_to_json
from fusedet.tasks.extras import ExtrasTask, padded
from fusedet.tasks.params import ResolvedParams
from fusedet.vision.boxes import Boxes
from fusedet.vision.geometry import Placement
from fusedet.vision.masks import outlines, read_masks, run_lengths

_MASKS = TensorInfo(name="masks", dtype="object", shape=(FREE, FREE))
_QUICK_OUTPUT_BYTES = 64 << 10  # about a dozen masks


class SegmentTask(ExtrasTask):
    name, noun, kind = "segment", "segmentation model", "masks"
    shapes = "masks"

    def finishes_slowly(self, outputs: Sequence[memoryview], params: ResolvedParams) -> bool:
        return params.values.masks == "rle" or sum(map(len, outputs)) > _QUICK_OUTPUT_BYTES

    def for_drawing(self, params: ResolvedParams) -> ResolvedParams:
        if params.values.masks != "rle":
            return params
        return params._replace(values=params.values.model_copy(update={"masks": "outline"}))

    @property
    def output_tensors(self) -> Sequence[TensorInfo]:
        return *super().output_tensors, _MASKS

    def to_tensors(self, results: Sequence[Detections]) -> Tensors:
        """Each mask is JSON, as in the `segments` or the `rle` of a reply."""
        texts = [np.full(len(found), "", object) for found in results]
        for own, found in zip(texts, results, strict=True):
            for at, mask in enumerate(found.rles or map(outline_to_json, found.segments or ())):
                own[at] = orjson.dumps(mask).decode()
        return {**super().to_tensors(results), _MASKS.name: padded(texts, "")}

    def _read(
        self, output: memoryview, place: Placement, origin: tuple[int, int], params: ResolvedParams
    ) -> Boxes:
        """As in Ultralytics, a box whose mask is empty is dropped."""
        rows, masks = read_masks(output, place, origin)
        boxes = Boxes.in_image(rows, place, masks)
        if params.values.masks == "none":
            return boxes
        return boxes[np.flatnonzero([not mask.is_empty() for mask in masks])]

    def _detections(self, boxes: Boxes, place: Placement, params: ResolvedParams) -> Detections:
        assert boxes.extras is not None
        found, masks = super()._detections(boxes, place, params), boxes.extras.tolist()
        if params.values.masks == "rle":
            texts = run_lengths(masks, *found.shape)
            return replace(found, rles=[{"size": [*found.shape], "counts": t} for t in texts])
        if params.values.masks == "outline":
            return replace(found, segments=outlines(masks, 2 if params.rounded else None))
        return found
