"""Cuts a large image into overlapping tiles, and merges what is found in them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fusedet.spec.params import NmsParams
from fusedet.vision.boxes import Boxes
from fusedet.vision.limits import MAX_TILES

_OVERLAP = 0.25  # of a tile, at least
_SEAM_SHARE = 0.005  # of a tile: a box this near an inner edge may be cut off by it
_SAME_OBJECT_IOU, _SAME_OBJECT_COVER = 0.6, 0.7
_CUT_RANK = 0.25  # so that a whole view of an object wins over a surer view of its part
_FAINT_MARGIN = 0.6  # A box this much less sure than one of its class around it is a piece.
_MAX_CANDIDATES = 10_000


class Window(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    def of(self, pixels: np.ndarray) -> np.ndarray:
        return pixels[self.top : self.bottom, self.left : self.right]


def cut_windows(shape: Sequence[int], tile: Sequence[int], most: int = MAX_TILES) -> list[Window]:
    """The whole image, then up to `most` tiles. Sizes are height and width.

    Where more would be needed, the tiles grow, and are scaled down for the model.
    """
    (height, width), zoom = shape[:2], 1.0
    while True:
        rows, columns = _spans(height, tile[0] * zoom), _spans(width, tile[1] * zoom)
        if len(rows) * len(columns) <= most:
            break
        zoom *= 1.05
    tiles = [Window(left, top, right, bottom) for top, bottom in rows for left, right in columns]
    return tiles if len(tiles) == 1 else [Window(0, 0, width, height), *tiles]


def _spans(length: int, size: float) -> list[tuple[int, int]]:
    side = min(round(size), length)
    steps = math.ceil((length - side) / (side * (1 - _OVERLAP)))
    starts = (round(step * (length - side) / max(steps, 1)) for step in range(steps + 1))
    return [(start, start + side) for start in starts]


def merge_windows(windows: Sequence[Window], found: Sequence[Boxes], params: NmsParams) -> Boxes:
    """Merges each window's boxes, given in its own pixels, into the image's, best first.

    Only boxes from different windows are compared, since NMS has already run within each.
    """
    if len(windows) == 1:
        return found[0]
    views = np.repeat(np.arange(len(windows)), list(map(len, found)))
    boxes, frames = Boxes.concatenate(found), np.array(windows, float)[views]
    boxes.corners += frames[:, [0, 1, 0, 1]]
    margins = _SEAM_SHARE * (frames[:, 2:] - frames[:, :2])[:, [0, 1, 0, 1]]
    is_cut = ((np.abs(boxes.corners - frames) <= margins) & (frames != windows[0])).any(axis=1)
    ranks = boxes.confidences * np.where(is_cut, _CUT_RANK, 1)
    order = np.argsort(-ranks, kind="stable")[:_MAX_CANDIDATES]
    order = order[~_are_pieces(boxes[order], views[order] == 0, is_cut[order])]
    groups = np.zeros(len(order)) if params.agnostic_nms else boxes.class_ids[order]
    kept = [order[:0]]
    for own in (order[groups == group] for group in np.unique(groups)):
        kept.append(own[_suppress(boxes.corners[own], views[own], is_cut[own], params.max_det)])
    merged = boxes[np.concatenate(kept)]
    return merged[np.argsort(-merged.confidences, kind="stable")[: params.max_det]]


def _are_pieces(boxes: Boxes, in_whole: np.ndarray, is_cut: np.ndarray) -> np.ndarray:
    """Which of the tiles' boxes show only a piece of an object that the whole view found.

    A cut piece often gets another class: a slice of a bus looks like a train. A box that no seam
    cuts is mostly an object of its own, such as a passenger.
    """
    corners, confidences, class_ids = boxes.corners, boxes.confidences, boxes.class_ids
    min_shared, pieces = _SAME_OBJECT_COVER * _areas(corners), np.zeros(len(boxes), bool)
    for whole in np.flatnonzero(in_whole):
        is_faint = class_ids == class_ids[whole]
        is_faint &= confidences <= confidences[whole] - _FAINT_MARGIN
        (at,) = np.nonzero(~in_whole & (is_faint | (is_cut & (confidences <= confidences[whole]))))
        pieces[at] |= _shared_areas(corners[whole], corners[at]) > min_shared[at]
    return pieces


def _suppress(corners: np.ndarray, views: np.ndarray, is_cut: np.ndarray, limit: int) -> list[int]:
    """NMS across windows, for boxes that are sorted best first. Returns the positions kept."""
    areas, is_open, kept = _areas(corners), np.ones(len(corners), bool), list[int]()
    while is_open.any() and len(kept) < limit:
        kept.append(best := int(is_open.argmax()))
        is_open[best] = False
        shared = _shared_areas(corners[best], corners)
        others = is_open & (views != views[best])
        same = others & (shared > _SAME_OBJECT_IOU * (areas + areas[best] - shared))
        parts = others & is_cut & (shared > _SAME_OBJECT_COVER * areas)
        is_open &= ~(same | parts)
    return kept


def _shared_areas(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    return _areas(
        np.hstack([np.maximum(box[:2], others[:, :2]), np.minimum(box[2:], others[:, 2:])])
    )


def _areas(corners: np.ndarray) -> np.ndarray:
    return (corners[:, 2:] - corners[:, :2]).clip(0).prod(axis=1)
