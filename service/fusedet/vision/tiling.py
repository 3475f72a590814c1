"""Cuts a large image into overlapping tiles, and merges what is found in them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fusedet.spec.params import NmsParams
from fusedet.vision.boxes import Boxes
from fusedet.vision.limits import MAX_TILES

_OVERLAP = 0.25  # the minimum, as a fraction of a tile
_SEAM_MARGIN = 0.005  # A box within this fraction of a tile's inner edge may be cut off.
_SAME_OBJECT_IOU, _SAME_OBJECT_COVER = 0.6, 0.7
_CUT_PENALTY = 0.25  # scales a cut-off box's confidence, so that a complete box ranks higher
# A box is a fragment if a box of the same class covers it and is this much more confident.
_FRAGMENT_MARGIN = 0.6
_MAX_CANDIDATES = 10_000


class Window(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    def crop(self, pixels: np.ndarray) -> np.ndarray:
        return pixels[self.top : self.bottom, self.left : self.right]


def cut_windows(
    shape: Sequence[int], tile: Sequence[int], max_tiles: int = MAX_TILES
) -> list[Window]:
    """Returns the whole image, then up to `max_tiles` tiles. Sizes are height and width.

    If more tiles would be needed, they are made larger, and later scaled down for the model.
    """
    (height, width), zoom = shape[:2], 1.0
    while True:
        rows, columns = _spans(height, tile[0] * zoom), _spans(width, tile[1] * zoom)
        if len(rows) * len(columns) <= max_tiles:
            break
        zoom *= 1.05
    tiles = [Window(left, top, right, bottom) for top, bottom in rows for left, right in columns]
    return tiles if len(tiles) == 1 else [Window(0, 0, width, height), *tiles]


def _spans(length: int, size: float) -> list[tuple[int, int]]:
    side = min(round(size), length)
    steps = math.ceil((length - side) / (side * (1 - _OVERLAP)))
    starts = (round(step * (length - side) / max(steps, 1)) for step in range(steps + 1))
    return [(start, start + side) for start in starts]


def merge_windows(
    windows: Sequence[Window], found: Sequence[Boxes], params: NmsParams, oriented: bool = False
) -> Boxes:
    """Merges each window's boxes, given in its own pixels, into the image's, best first.

    Only boxes from different windows are compared, since NMS has already run within each. If they
    are `oriented`, their `extras` are their four corners, in the image's pixels.
    """
    if len(windows) == 1:
        return found[0]
    origins = np.repeat(np.arange(len(windows)), list(map(len, found)))
    boxes, bounds = Boxes.concatenate(found), np.array(windows, float)[origins]
    boxes.corners += bounds[:, [0, 1, 0, 1]]
    margins = _SEAM_MARGIN * (bounds[:, 2:] - bounds[:, :2])[:, [0, 1, 0, 1]]
    is_cut = ((np.abs(boxes.corners - bounds) <= margins) & (bounds != windows[0])).any(axis=1)
    ranks = boxes.confidences * np.where(is_cut, _CUT_PENALTY, 1)
    order = np.argsort(-ranks, kind="stable")[:_MAX_CANDIDATES]
    shapes = _Polygons if oriented else _Rectangles
    order = order[~_are_fragments(shapes(boxes[order]), origins[order] == 0, is_cut[order])]
    groups = np.zeros(len(order)) if params.agnostic_nms else boxes.class_ids[order]
    kept = [order[:0]]
    for rows in (order[groups == group] for group in np.unique(groups)):
        kept.append(
            rows[_suppress(shapes(boxes[rows]), origins[rows], is_cut[rows], params.max_det)]
        )
    merged = boxes[np.concatenate(kept)]
    return merged[np.argsort(-merged.confidences, kind="stable")[: params.max_det]]


class _Rectangles:
    def __init__(self, boxes: Boxes) -> None:
        self.boxes, self.areas = boxes, _areas(boxes.corners)

    def shared(self, one: int, others: np.ndarray) -> np.ndarray:
        """The area that one box shares with each of the others."""
        box, corners = self.boxes.corners[one], self.boxes.corners[others]
        return _areas(
            np.hstack([np.maximum(box[:2], corners[:, :2]), np.minimum(box[2:], corners[:, 2:])])
        )


class _Polygons(_Rectangles):
    """Oriented boxes that lie side by side overlap far less than the upright boxes around them."""

    def __init__(self, boxes: Boxes) -> None:
        assert boxes.extras is not None
        self.boxes, self._points = boxes, boxes.extras.astype(np.float32)
        self.areas = np.linalg.norm(np.diff(self._points[:, :3], axis=1), axis=2).prod(axis=1)

    def shared(self, one: int, others: np.ndarray) -> np.ndarray:
        import cv2

        shared, points = super().shared(one, others), self._points
        for at in np.flatnonzero(shared).tolist():
            shared[at] = cv2.intersectConvexConvex(points[one], points[others[at]])[0]
        return shared


def _are_fragments(shapes: _Rectangles, in_whole: np.ndarray, is_cut: np.ndarray) -> np.ndarray:
    """Which of the tiles' boxes are fragments of an object that was found in the whole image.

    A fragment often gets another class: a slice of a bus looks like a train. A box that touches no
    tile edge is usually a separate object, such as a passenger.
    """
    confidences, class_ids = shapes.boxes.confidences, shapes.boxes.class_ids
    min_shared, fragments = _SAME_OBJECT_COVER * shapes.areas, np.zeros(len(class_ids), bool)
    for whole in np.flatnonzero(in_whole).tolist():
        is_weak = class_ids == class_ids[whole]
        is_weak &= confidences <= confidences[whole] - _FRAGMENT_MARGIN
        (at,) = np.nonzero(~in_whole & (is_weak | (is_cut & (confidences <= confidences[whole]))))
        fragments[at] |= shapes.shared(whole, at) > min_shared[at]
    return fragments


def _suppress(
    shapes: _Rectangles, origins: np.ndarray, is_cut: np.ndarray, limit: int
) -> list[int]:
    """NMS across windows, for boxes that are sorted best first. Returns the positions kept."""
    areas, is_pending, kept = shapes.areas, np.ones(len(origins), bool), list[int]()
    while is_pending.any() and len(kept) < limit:
        kept.append(best := int(is_pending.argmax()))
        is_pending[best] = False
        (others,) = np.nonzero(is_pending & (origins != origins[best]))
        shared = shapes.shared(best, others)
        same = shared > _SAME_OBJECT_IOU * (areas[others] + areas[best] - shared)
        parts = is_cut[others] & (shared > _SAME_OBJECT_COVER * areas[others])
        is_pending[others[same | parts]] = False
    return kept


def _areas(corners: np.ndarray) -> np.ndarray:
    return (corners[:, 2:] - corners[:, :2]).clip(0).prod(axis=1)
