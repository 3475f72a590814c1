"""Cuts a large image into overlapping tiles, and merges what is found in them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fusedet.spec.model import MAX_TILES, NmsParams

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


def merge_windows(
    windows: Sequence[Window], found: Sequence[np.ndarray], asked: NmsParams
) -> np.ndarray:
    """From each window's rows, in its own pixels, to the image's, best first.

    Only boxes from different windows are compared: each window's own are already settled.
    """
    if len(windows) == 1:
        return found[0]
    views = np.repeat(np.arange(len(windows)), [len(rows) for rows in found])
    rows, frames = np.concatenate(found), np.array(windows, float)[views]
    rows[:, :4] += frames[:, [0, 1, 0, 1]]
    margins = _SEAM_SHARE * (frames[:, 2:] - frames[:, :2])[:, [0, 1, 0, 1]]
    is_cut = ((np.abs(rows[:, :4] - frames) <= margins) & (frames != windows[0])).any(axis=1)
    ranks = rows[:, 4] * np.where(is_cut, _CUT_RANK, 1)
    order = np.argsort(-ranks, kind="stable")[:_MAX_CANDIDATES]
    order = order[~_are_pieces(rows[order], views[order] == 0, is_cut[order])]
    rows, views, is_cut = rows[order], views[order], is_cut[order]
    groups = np.zeros(len(rows)) if asked.agnostic_nms else rows[:, 5]
    merged = np.concatenate(
        [rows[:0]]
        + [
            _merge_group(rows[own], views[own], is_cut[own], asked.max_det)
            for own in (groups == group for group in np.unique(groups))
        ]
    )
    return merged[np.argsort(-merged[:, 4], kind="stable")[: asked.max_det]]


def _are_pieces(rows: np.ndarray, in_whole: np.ndarray, is_cut: np.ndarray) -> np.ndarray:
    """Which of the tiles' boxes show only a piece of an object that the whole view found.

    A cut piece often gets another class: a slice of a bus looks like a train. A box that no seam
    cuts is mostly an object of its own, such as a passenger.
    """
    least_shared, pieces = _SAME_OBJECT_COVER * _areas(rows), np.zeros(len(rows), bool)
    for whole in rows[in_whole]:
        is_faint = (rows[:, 5] == whole[5]) & (rows[:, 4] <= whole[4] - _FAINT_MARGIN)
        (at,) = np.nonzero(~in_whole & (is_faint | (is_cut & (rows[:, 4] <= whole[4]))))
        pieces[at] |= _areas(_intersections(whole, rows[at])) > least_shared[at]
    return pieces


def _merge_group(rows: np.ndarray, views: np.ndarray, is_cut: np.ndarray, most: int) -> np.ndarray:
    areas, is_open, kept = _areas(rows), np.ones(len(rows), bool), list[np.ndarray]()
    while is_open.any() and len(kept) < most:
        best = int(is_open.argmax())
        is_open[best] = False
        shared = _areas(_intersections(rows[best], rows))
        others = is_open & (views != views[best])
        same = others & (shared > _SAME_OBJECT_IOU * (areas + areas[best] - shared))
        parts = others & is_cut & (shared > _SAME_OBJECT_COVER * areas)
        kept.append(rows[best])
        is_open &= ~(same | parts)
    return np.array(kept)


def _intersections(row: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.hstack([np.maximum(row[:2], rows[:, :2]), np.minimum(row[2:4], rows[:, 2:4])])


def _areas(rows: np.ndarray) -> np.ndarray:
    return (rows[:, 2:4] - rows[:, :2]).clip(0).prod(axis=1)
