"""Labelled images, whichever format they were read from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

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


_OBJECT = np.dtype([("class_id", int), ("box", float, 4), ("is_crowd", bool), ("is_ignored", bool)])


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

    def add(self, image: Source, objects: Sequence[Object], size: Size | None = None) -> None:
        """Adds an image's objects without duplicates, which would count as missed."""
        distinct = list(dict.fromkeys(objects))
        self.repeats += len(objects) - len(distinct)
        self.labels[image] = Labels(np.array(distinct, _OBJECT), size)
