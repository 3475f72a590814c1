"""Compares masks, keypoints and oriented boxes with their labels."""

import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np

from fusedet.core.errors import FusedetError
from fusedet.evaluation.dataset import Shape
from fusedet.evaluation.matching import overlaps
from fusedet.tasks.detections import Detections
from fusedet.vision.rle import decode_mask

# COCO's measure of how much its labellers disagree about each of a person's keypoints.
_PERSON_SIGMAS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89])
_AREA_OF_BOX = 0.53  # Ultralytics' estimate, for labels that give no area


def require_library(kind: str) -> None:
    if kind == "masks" and not importlib.util.find_spec("pycocotools"):
        raise FusedetError(
            'Scoring masks needs pycocotools. Run pip install "fusedet[masks]", or score only '
            "the boxes with --masks none."
        )


def compare(
    kind: str, found: Detections, objects: np.ndarray, shapes: Sequence[Shape], scale: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the objects to score, and the similarity of each detection to each.

    `scale` turns a label's x and y into pixels. An object with no such shape is ignored, as is
    a detection whose box overlaps it.
    """
    has_shape, similarity = _KINDS[kind]
    own = [_scaled(shapes[row], scale) for row in objects["row"]]
    objects, labelled = objects.copy(), np.flatnonzero(list(map(has_shape, own)))
    objects["is_ignored"] |= ~np.isin(np.arange(len(objects)), labelled)
    for at in labelled if kind == "keypoints" else ():
        objects["is_ignored"][at] |= not _points(own[at])[:, 2].any()
    ious = overlaps(found, objects)
    if len(found) and len(labelled):
        ious[:, labelled] = similarity(found, objects[labelled], [own[at] for at in labelled])
    return objects, ious


def _scaled(shape: Shape, scale: np.ndarray) -> Shape:
    return shape._replace(
        polygons=[each * scale for each in shape.polygons],
        keypoints=None if shape.keypoints is None else shape.keypoints * (*scale, 1),
        area=shape.area and shape.area * scale.prod(),
    )


def _points(shape: Shape) -> np.ndarray:
    assert shape.keypoints is not None
    return shape.keypoints


def _mask_ious(found: Detections, objects: np.ndarray, shapes: list[Shape]) -> np.ndarray:
    from pycocotools import mask as rles

    def as_rle(shape: Shape) -> Any:
        if shape.rle is None:
            polygons = [each.ravel().tolist() for each in shape.polygons]
            return rles.merge(rles.frPyObjects(polygons, *found.shape))
        if tuple(shape.rle["size"]) == found.shape:
            return shape.rle
        mask = decode_mask(shape.rle["counts"], *shape.rle["size"]).astype(np.uint8)
        resized = cv2.resize(mask, found.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        return rles.encode(np.asfortranarray(resized))

    return rles.iou(found.rles, list(map(as_rle, shapes)), objects["is_crowd"].tolist())


def _keypoint_similarities(
    found: Detections, objects: np.ndarray, shapes: list[Shape]
) -> np.ndarray:
    """COCO's object keypoint similarity (OKS)."""
    assert found.keypoints is not None
    ours, count, columns = found.keypoints[..., :2], found.keypoints.shape[1], []
    sigmas = _PERSON_SIGMAS / 1000 if count == len(_PERSON_SIGMAS) else np.full(count, 1 / count)
    for box, shape in zip(objects["box"], shapes, strict=True):
        if len(points := _points(shape)) != count:
            raise FusedetError(
                f"The model gives {count} keypoints, and the labels have {len(points)}. "
                "Use the dataset that the model was trained for."
            )
        gaps, counted = ours - points[:, :2], points[:, 2] > 0
        if not counted.any():  # Any point near such an object's box is as good as another.
            gaps, counted = ours - ours.clip(box[:2] - box[2:], box[:2] + 2 * box[2:]), ~counted
        area = (shape.area or _AREA_OF_BOX * box[2:].prod()) + np.spacing(1)
        errors = (gaps**2).sum(axis=2) / (8 * sigmas**2 * area)
        columns.append(np.exp(-errors[:, counted]).mean(axis=1))
    return np.column_stack(columns)


def _polygon_ious(found: Detections, objects: np.ndarray, shapes: list[Shape]) -> np.ndarray:
    assert found.corners is not None
    ours, theirs = found.corners.astype(np.float32), list(map(_quadrilateral, shapes))
    ious = overlaps(found, objects)
    for row, column in np.argwhere(ious):  # Where the upright boxes are apart, so are these.
        shared = cv2.intersectConvexConvex(ours[row], theirs[column])[0]
        whole = cv2.contourArea(ours[row])
        whole += 0 if objects["is_crowd"][column] else cv2.contourArea(theirs[column]) - shared
        ious[row, column] = shared / whole if whole > 0 else 0
    return ious


def _quadrilateral(shape: Shape) -> np.ndarray:
    """Four corners as they are labelled, and any other outline as the least box around it."""
    points = np.concatenate(shape.polygons).astype(np.float32)
    return cv2.convexHull(points) if len(points) == 4 else cv2.boxPoints(cv2.minAreaRect(points))


_Similarity = Callable[[Detections, np.ndarray, list[Shape]], np.ndarray]
_KINDS: dict[str, tuple[Callable[[Shape], bool], _Similarity]] = {
    "masks": (lambda shape: bool(shape.polygons or shape.rle), _mask_ious),
    "keypoints": (lambda shape: shape.keypoints is not None, _keypoint_similarities),
    "oriented_boxes": (lambda shape: bool(shape.polygons), _polygon_ious),
}
