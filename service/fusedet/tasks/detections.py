"""The result of the tasks that find objects, which `Detector` and `Client` return.

`fusedet detect` starts a dozen processes that import this, so it must stay quick to import.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Final, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from fusedet.vision.rle import decode_mask

DETECT: Final = "detect"
MIN_VISIBLE: Final = 0.5  # A keypoint with less confidence counts as hidden.
_CORNER_KEYS = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")
_POINT_KEYS = ("x", "y", "visible")


class Detection(NamedTuple):
    class_id: int
    name: str
    confidence: float
    box: tuple[float, float, float, float]


@dataclass(frozen=True, eq=False)
class Detections:
    """One image's detections, best first. Boxes are x1, y1, x2, y2 in the upright image.

    The fields after `shape` have an entry for each detection, or are None.
    """

    boxes: NDArray[np.float64]
    confidences: NDArray[np.float64]
    class_ids: NDArray[np.int64]
    names: list[str]
    shape: tuple[int, int]  # the image's height and width
    segments: list[NDArray[np.float64]] | None = None  # a mask's outline: [points, 2]
    rles: list[dict[str, Any]] | None = None  # a mask as COCO's `size` and `counts`
    keypoints: NDArray[np.float64] | None = None  # [n, keypoints, 2 or 3]: x, y, visible
    corners: NDArray[np.float64] | None = None  # [n, 4, 2], of an oriented box
    track_ids: NDArray[np.int64] | None = None  # in the frames of a tracked video

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[Detection]:
        boxes = map(tuple, self.boxes.tolist())
        return map(Detection, self.class_ids.tolist(), self.names, self.confidences.tolist(), boxes)

    def to_masks(self) -> NDArray[np.bool_] | None:
        """The masks as [n, height, width], from `rles` or `segments`. None if there is neither."""
        if self.rles is None and self.segments is None:
            return None
        import cv2

        masks = np.zeros((len(self), *self.shape), np.uint8)
        for at, rle in enumerate(self.rles or ()):
            masks[at] = decode_mask(rle["counts"], *self.shape)
        for at, outline in enumerate(self.segments or ()):
            cv2.fillPoly(masks[at], [outline.round().astype(np.int32)], (1,))
        return masks.view(bool)

    def to_supervision(self) -> Any:
        """A `supervision.Detections`, with any masks, oriented boxes and track ids."""
        import supervision

        data: dict[str, Any] = {"class_name": np.array(self.names, str)}
        if self.corners is not None:
            data["xyxyxyxy"] = self.corners
        return supervision.Detections(
            self.boxes, self.to_masks(), self.confidences, self.class_ids, self.track_ids, data
        )

    def _tracked(self, rows: NDArray[np.intp], track_ids: NDArray[np.int64]) -> "Detections":
        """Only these rows, with an id for each."""
        return replace(select(self, rows), track_ids=track_ids)


def select(found: Detections, rows: Sequence[int] | np.ndarray) -> Detections:
    """The detections at these positions, in that order."""
    rows, chosen = np.asarray(rows, np.int64), dict[str, Any]()
    for field in fields(found):
        if isinstance(values := getattr(found, field.name), np.ndarray):
            chosen[field.name] = values[rows]
        elif isinstance(values, list):
            chosen[field.name] = [values[at] for at in rows.tolist()]
    return replace(found, **chosen)


def polygon_of(found: Detections, at: int) -> np.ndarray | None:
    """A detection's four corners, or its outline, with the three points that label files need."""
    if found.corners is not None:
        return found.corners[at]
    if found.segments is None:
        return None
    outline = found.segments[at]
    return outline if len(outline) > 2 else outline[[0, -1, -1]]


def enclosing_boxes(corners: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """The upright box around each oriented one, clipped to the image."""
    return np.hstack([corners.min(axis=1), corners.max(axis=1)]).clip(0, shape[::-1] * 2)


def to_json(result: Detections) -> list[dict[str, Any]]:
    """The `results` of one image in a reply."""
    entries = [
        {
            "class": class_id,
            "name": name,
            "confidence": confidence,
            "box": {"x1": x1, "y1": y1, "x2": x2, "y2": y2},
        }
        for class_id, name, confidence, (x1, y1, x2, y2) in zip(
            result.class_ids.tolist(),
            result.names,
            result.confidences.tolist(),
            result.boxes.tolist(),
            strict=True,
        )
    ]
    for key, values in _optional_json(result):
        for entry, value in zip(entries, values, strict=True):
            entry[key] = value
    return entries


def _optional_json(result: Detections) -> Iterator[tuple[str, Sequence[Any]]]:
    if result.corners is not None:
        rows = result.corners.reshape(-1, 8).tolist()
        yield "box", [dict(zip(_CORNER_KEYS, row, strict=True)) for row in rows]
    if result.segments is not None:
        yield "segments", list(map(outline_to_json, result.segments))
    if result.rles is not None:
        yield "rle", result.rles
    if result.keypoints is not None:
        rows = result.keypoints.transpose(0, 2, 1).tolist()
        yield "keypoints", [dict(zip(_POINT_KEYS, row, strict=False)) for row in rows]
    if result.track_ids is not None:
        yield "track_id", result.track_ids.tolist()


def outline_to_json(points: np.ndarray) -> orjson.Fragment:
    """Already as text, which for hundreds of points takes half as long as going through lists."""
    x, y = np.ascontiguousarray(points.T)
    return orjson.Fragment(orjson.dumps({"x": x, "y": y}, option=orjson.OPT_SERIALIZE_NUMPY))


def from_json(image: Mapping[str, Any], tracked: bool = False) -> Detections:
    """Reads a reply's `shape` and `results`. With no results, nothing shows which task made it."""
    results, shape = image["results"], tuple(image["shape"])

    def each(key: str, read: Any) -> Any:
        return [read(entry[key]) for entry in results] if results and key in results[0] else None

    def as_points(columns: Mapping[str, list[float]]) -> np.ndarray:
        return np.array(list(columns.values()), float).T

    boxes = np.array([tuple(entry["box"].values()) for entry in results], float)
    corners = boxes.reshape(-1, 4, 2) if boxes.shape[1:] == (8,) else None
    keypoints = each("keypoints", as_points)
    return Detections(
        boxes=boxes.reshape(-1, 4) if corners is None else enclosing_boxes(corners, shape),
        confidences=np.array([entry["confidence"] for entry in results], float),
        class_ids=np.array([entry["class"] for entry in results], np.int64),
        names=[entry["name"] for entry in results],
        shape=shape,
        segments=each("segments", as_points),
        rles=each("rle", dict),
        keypoints=keypoints and np.array(keypoints),
        corners=corners,
        track_ids=np.array([entry["track_id"] for entry in results], np.int64) if tracked else None,
    )
