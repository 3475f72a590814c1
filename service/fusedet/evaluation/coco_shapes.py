"""Reads the masks and keypoints in a COCO JSON file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt, PositiveInt

from fusedet.core.errors import FusedetError
from fusedet.evaluation.dataset import Shape
from fusedet.offline.sources import Source
from fusedet.repository.files import read_text
from fusedet.vision.rle import decode_runs, encode_runs


class _Rle(BaseModel):
    size: tuple[PositiveInt, PositiveInt]
    counts: Annotated[str, Field(pattern="^[0-o]*[0-O]$")] | list[NonNegativeInt]


class _Fields(BaseModel):
    segmentation: list[list[FiniteFloat]] | _Rle | None = None
    keypoints: list[FiniteFloat] | None = None
    area: FiniteFloat | None = None


def read_coco_shapes(path: Path, images: Mapping[str, Source]) -> dict[Source, list[Shape]]:
    """Each image's shapes, in the file's order. `read_coco` has checked the rest of the file."""

    def compact(entry: dict[str, Any]) -> Any:
        if not entry.keys() >= {"image_id", "category_id", "bbox"}:
            return entry
        try:
            return str(entry["image_id"]), _shape(_Fields.model_validate(entry))
        except ValueError:
            raise FusedetError(
                f"{path}: annotation {entry.get('id', '')!r} has an invalid segmentation or "
                "keypoints. Give polygons of x, y pairs, run lengths that fill their size, and "
                "three numbers for each keypoint."
            ) from None

    shapes: dict[Source, list[Shape]] = {source: [] for source in images.values()}
    for image, shape in json.loads(read_text(path), object_hook=compact)["annotations"]:
        shapes[images[image]].append(shape)
    return shapes


def _shape(fields: _Fields) -> Shape:
    mask, area = fields.segmentation, fields.area
    keypoints = np.reshape(fields.keypoints, (-1, 3)) if fields.keypoints else None
    if not isinstance(mask, _Rle):
        polygons = [np.reshape(each, (-1, 2)) for each in mask or () if len(each) > 4]
        return Shape(polygons, None, keypoints, area)
    runs = decode_runs(mask.counts) if isinstance(mask.counts, str) else np.array(mask.counts)
    if runs.sum() != np.prod(mask.size) or runs.min() < 0:
        raise ValueError
    return Shape((), {"size": [*mask.size], "counts": encode_runs(runs)}, keypoints, area)
