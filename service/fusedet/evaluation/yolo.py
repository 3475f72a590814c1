"""Reads YOLO's text files: a box, a polygon or a pose on each line."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from fusedet.core.errors import FusedetError, quoted
from fusedet.evaluation.dataset import Dataset, KptShape, Object, Shape
from fusedet.offline.sources import Source
from fusedet.repository.files import read_text

_ROW_HINT = "Give a class id, then a centre and size or a polygon's corners, from 0 to 1"
_TOLERANCE = 0.05  # Labelling tools may overshoot an image's or a box's edge by this much.
_SAMPLED_FILES = 1000


def read_yolo(
    dataset: Dataset, files: Mapping[Source, Path | None], kpt_shape: KptShape | None
) -> None:
    kpt_shape = kpt_shape or _guess_kpt_shape(filter(None, files.values()))
    for image, path in files.items():
        objects = []
        for place, class_id, values in _rows(path) if path else ():
            if dataset.names is not None and class_id not in dataset.names:
                raise FusedetError(
                    f"{place}: the class is {class_id}, which {dataset.names_path} does not "
                    "name. Add it there."
                )
            dataset.first_uses.setdefault(class_id, place)
            objects.append(Object(class_id, _box(place, values, kpt_shape)))
        dataset.add(image, objects)
    dataset.read_shapes = lambda: lambda image: _shapes(files[image], kpt_shape)


def _shapes(path: Path | None, kpt_shape: KptShape) -> list[Shape]:
    shapes = []
    for _, _, values in _rows(path) if path else ():
        if len(values) == 4:
            shapes.append(Shape())
        elif kpt_shape == "polygons":
            shapes.append(Shape([np.reshape(values, (-1, 2))]))
        else:
            points = np.reshape(values[4:], kpt_shape)
            if kpt_shape[1] == 2:  # One that is not labelled is then at 0, 0, or negative.
                points = np.column_stack([points, points.any(1) & (points >= 0).all(1)])
            shapes.append(Shape(keypoints=points))
    return shapes


def _rows(path: Path) -> Iterator[tuple[str, int, list[float]]]:
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if words := line.partition("#")[0].split():
            place = f"{path}, line {number}"
            class_id, *values = (_number(place, word) for word in words)
            if not (class_id.is_integer() and 0 <= class_id < 2**31):
                raise FusedetError(f"{place}: {class_id:g} is not a class id. {_ROW_HINT}.")
            yield place, int(class_id), values


def _number(place: str, word: str) -> float:
    try:
        if math.isfinite(number := float(word)):
            return number
    except ValueError:
        pass
    raise FusedetError(f"{place}: {quoted(word)} is not a number. {_ROW_HINT}.")


def _box(place: str, values: list[float], kpt_shape: KptShape) -> tuple[float, float, float, float]:
    count = len(values)
    if kpt_shape != "polygons" and count != 4:
        if count != (expected := 4 + kpt_shape[0] * kpt_shape[1]):
            raise FusedetError(
                f"{place}: the class has {count} numbers after it, but kpt_shape "
                f"{list(kpt_shape)} needs {expected}. Correct the row, or kpt_shape."
            )
        values = values[:4]
    elif count < 4 or count % 2:
        raise FusedetError(
            f"{place}: the class has {count} numbers after it. {_ROW_HINT}. "
            "For poses, set `kpt_shape` in data.yaml."
        )
    for value in values:
        if not -_TOLERANCE <= value <= 1 + _TOLERANCE:
            raise FusedetError(f"{place}: {value:g} lies outside the image. {_ROW_HINT}.")
    if len(values) > 4:
        left, top = min(values[::2]), min(values[1::2])
        return left, top, max(values[::2]) - left, max(values[1::2]) - top
    x, y, width, height = values
    if min(width, height) < 0:
        raise FusedetError(f"{place}: the size is negative. {_ROW_HINT}.")
    return x - width / 2, y - height / 2, width, height


def _guess_kpt_shape(paths: Iterable[Path]) -> KptShape:
    """Tells poses from polygons. One row is ambiguous, but all poses have the same length."""
    rows: list[tuple[str, list[float]]] = []
    for path in itertools.islice(paths, _SAMPLED_FILES):
        rows += [(place, values) for place, _, values in _rows(path) if len(values) > 5]
        if len({len(values) for _, values in rows[:1] + rows[-100:]}) > 1:
            return "polygons"
    if len(lengths := {len(values) - 4 for _, values in rows}) != 1:
        return "polygons"
    (length,) = lengths
    if length % 3 == 0 and all({*values[6::3]} <= {0, 1, 2} for _, values in rows):
        return length // 3, 3  # Each keypoint ends with its visibility.
    poses = [(place, values) for place, values in rows if _could_be_pose(values)]
    # Read as a polygon's corner, a pose's width and height lie far from the other points.
    ambiguous = [place for place, values in poses if not _is_in_box(values, *values[2:4])]
    if ambiguous and len(poses) >= 0.8 * len(rows):
        raise FusedetError(
            f"{ambiguous[0]}: this may be a pose or a polygon. In data.yaml, set "
            f"`kpt_shape: [{length // 2}, 2]` for poses, or `task: segment` for polygons."
        )
    return "polygons"


def _could_be_pose(values: list[float]) -> bool:
    """Whether a row is a box in the image, then points in the box. Hidden points are 0, 0."""
    x, y, width, height = values[:4]
    if (
        len(values) % 2
        or max(abs(x - 0.5) + width / 2, abs(y - 0.5) + height / 2) > 0.5 + _TOLERANCE
    ):
        return False
    points = zip(values[4::2], values[5::2], strict=True)
    return all(point == (0, 0) or _is_in_box(values, *point) for point in points)


def _is_in_box(box: list[float], x: float, y: float) -> bool:
    return abs(x - box[0]) <= box[2] / 2 + _TOLERANCE and abs(y - box[1]) <= box[3] / 2 + _TOLERANCE
