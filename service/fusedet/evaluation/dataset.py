"""Labelled images, whichever format they were read from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from fusedet.offline.sources import Source

Size = tuple[float, float]  # width and height
# What a long YOLO row holds: keypoints (their count, and 2 or 3 numbers for each), or a polygon.
KptShape = tuple[int, int] | Literal["polygons"]


class Object(NamedTuple):
    class_id: int
    box: tuple[float, float, float, float]  # left, top, width, height
    is_crowd: bool = False
    is_ignored: bool = False  # Crowds and difficult objects count as neither found nor missed.


# `row` is the object's position among its image's labels.
_OBJECT = np.dtype(
    [("class_id", int), ("box", float, 4), ("is_crowd", bool), ("is_ignored", bool), ("row", "i4")]
)


class Shape(NamedTuple):
    """What a label holds besides its box, in the units of the box."""

    polygons: Sequence[np.ndarray] = ()  # each is [points, 2]
    rle: dict[str, Any] | None = None
    keypoints: np.ndarray | None = None  # [keypoints, 3]: x, y, and 0 for one that is not labelled
    area: float | None = None


class Labels(NamedTuple):
    objects: np.ndarray  # with the fields of `Object`
    size: Size | None  # of the image that was labelled, if the format records it


@dataclass
class Dataset:
    format: Literal["COCO", "YOLO", "VOC"]
    image_paths: list[Path]  # folders, or files that list images
    label_paths: list[Path]
    split: str | None = None
    names: dict[int, str] | None = None  # None if the labels use the model's ids
    names_path: Path | None = None
    labels: dict[Source, Labels] = field(default_factory=dict)
    first_uses: dict[int, str] = field(default_factory=dict)  # where each class id first occurs
    unlabelled: int = 0  # images with no label file
    repeats: int = 0  # duplicate objects that were dropped
    # Reads the labels again for their shapes, which are large and which few models need. The
    # function that it returns gives an image's, by `row`.
    read_shapes: Callable[[], Callable[[Source], Sequence[Shape]]] | None = None

    def add(self, image: Source, objects: Sequence[Object], size: Size | None = None) -> None:
        """Adds an image's objects without duplicates, which would count as missed."""
        rows: dict[Object, int] = {}
        for row, each in enumerate(objects):
            rows.setdefault(each, row)
        self.repeats += len(objects) - len(rows)
        self.labels[image] = Labels(np.array([(*o, row) for o, row in rows.items()], _OBJECT), size)
