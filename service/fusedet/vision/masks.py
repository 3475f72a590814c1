"""Instance masks: the form in which they leave a worker, and their outlines and run lengths.

A mask stays at the network's resolution, and only within its box, so its cost does not depend on
the image's size.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from fusedet.core.errors import Refusal
from fusedet.vision.geometry import Placement
from fusedet.vision.rle import encode_runs

# The part of the network's input that a mask covers, in cells of `step` x `step` pixels.
WINDOW = np.dtype([(name, "<i4") for name in ("left", "top", "width", "height", "step")])
# A worker's output for an image is a count, that many of these, and then each mask's bytes.
MASKED_BOX = np.dtype([("box", "<f4", (6,)), ("window", WINDOW), ("points", "<i4")])
# Those are its outline's points, as int16 x and y, or with this number of points, its bits.
NOT_TRACED, BYTES_PER_POINT = -1, 4
MAX_POINTS, MAX_RUNS = 250_000, 2_000_000  # for an image
_MAX_PARTS = 32
_Size = TypeVar("_Size", int, np.ndarray)


def bytes_per_row(width: _Size) -> _Size:
    """A mask has a bit for each cell, lowest first, and each row is padded to 32 bits."""
    return (width + 31) // 32 * 4


@dataclass(slots=True)
class Mask:
    data: np.ndarray  # its bits, [rows, `bytes_per_row`], or else its outline, [points, 2]
    is_traced: bool
    window: tuple[int, ...]  # as WINDOW
    placement: Placement  # of the image or tile in which it was found
    origin: tuple[int, int]  # of that tile

    def is_empty(self) -> bool:
        return not (self.data.size if self.is_traced else self.data.any())

    def cells(self) -> np.ndarray:
        assert not self.is_traced
        return np.unpackbits(self.data, axis=1, count=self.window[2], bitorder="little")


def read_masks(
    output: memoryview, placement: Placement, origin: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of one image's boxes, and an array of their masks."""
    count = int.from_bytes(output[:4], "little")
    listed = np.frombuffer(output, MASKED_BOX, count, 4)
    masks, at = np.empty(count, object), 4 + listed.nbytes
    headers = zip(listed["window"].tolist(), listed["points"].tolist(), strict=True)
    for index, (window, points) in enumerate(headers):
        if is_traced := points != NOT_TRACED:
            data = np.ndarray((points, 2), np.int16, output, at)
        else:
            data = np.ndarray((window[3], bytes_per_row(window[2])), np.uint8, output, at)
        masks[index], at = Mask(data, is_traced, window, placement, origin), at + data.nbytes
    return listed["box"], masks


def outlines(masks: Sequence[Mask], decimals: int | None = None) -> list[np.ndarray]:
    """One polygon for each mask, in the image's pixels. No mask may be empty."""
    traced = [mask.data if mask.is_traced else _outline(mask.cells()) for mask in masks]
    if not traced:
        return []
    if sum(map(len, traced)) > MAX_POINTS:
        traced = [each[:: -(-len(each) // (MAX_POINTS // len(masks)))] for each in traced]
    # All the points move at once, as a row of x and a row of y, which NumPy does far faster.
    counts = list(map(len, traced))
    frames = np.array([(*each.window, *each.placement, *each.origin) for each in masks], float).T
    corner, step, size, resized, margin, origin = (
        frames[start:end] for start, end in ((0, 2), (4, 5), (5, 7), (7, 9), (9, 11), (11, 13))
    )
    scale = size / resized
    shift = (corner * step + (step - 1) / 2 - margin) * scale
    points = np.concatenate(traced).T * (step * scale).repeat(counts, 1) + shift.repeat(counts, 1)
    points = np.minimum(np.maximum(points, 0), size.repeat(counts, 1)) + origin.repeat(counts, 1)
    points, at = points if decimals is None else points.round(decimals), 0
    return [points[:, at : (at := at + count)].T for count in counts]


def _outline(cells: np.ndarray) -> np.ndarray:
    """Joins the largest parts where they are near, with lines that enclose no area.

    trace_outlines.cu does the same.
    """
    import cv2

    contours = cv2.findContours(cells, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    if len(contours) == 1:
        return contours[0][:, 0]
    largest = sorted(contours, key=len)[: -_MAX_PARTS - 1 : -1]
    outline, *parts = (each.astype(np.float32).view(np.complex64).ravel() for each in largest)
    for part in parts:
        its = _nearest(part, outline[_nearest(outline, part[0])])
        own = _nearest(outline, part[its])
        outline = np.concatenate([outline[: own + 1], part[its:], part[: its + 1], outline[own:]])
    return outline.view(np.float32).reshape(-1, 2)


def _nearest(points: np.ndarray, point: np.complex64) -> int:
    gaps = points - point
    return int((gaps * gaps.conj()).real.argmin())  # `abs` would round, and so break ties anyhow.


def run_lengths(masks: Sequence[Mask], height: int, width: int) -> list[str]:
    """Each mask as COCO's text, at the image's size. Raises a Refusal past MAX_RUNS."""
    texts, allowed = [], MAX_RUNS
    for mask in masks:
        changes = _changes(mask, height, allowed)
        allowed -= len(changes)
        # Two changes at one place cancel out, as where a column ends and the next begins.
        places, counts = np.unique(changes, return_counts=True)
        places = places[(counts % 2 == 1) & (places < height * width)]
        texts.append(encode_runs(np.diff(places, prepend=0, append=height * width)))
    return texts


def _changes(mask: Mask, height: int, allowed: int) -> np.ndarray:
    """Where the mask begins or ends, counting the image's pixels down each column in turn."""
    (left, top, columns, rows, step), place = mask.window, mask.placement
    ticks = np.arange(max(columns, rows) + 1)[:, None]
    # A pixel belongs to the cell that holds its centre.
    edges = np.ceil(place.to_image((ticks + np.array([left, top])) * step) - 0.5).clip(0, place[:2])
    xs, ys = (edges.astype(np.int64) + mask.origin).T
    padded = np.zeros((columns, rows + 2), bool)
    padded[:, 1:-1] = mask.cells().T
    column, row = divmod(np.flatnonzero(padded[:, 1:] != padded[:, :-1]), rows + 1)
    in_column, widths = np.bincount(column, minlength=columns), np.diff(xs[: columns + 1])
    if in_column @ widths > allowed:
        raise Refusal(
            "image_too_large",
            f"The image's masks have over {MAX_RUNS:,} run lengths. Ask for masks=outline, lower "
            "max_det, or scale the image down.",
        )
    counts, firsts = in_column.repeat(widths), (in_column.cumsum() - in_column).repeat(widths)
    chosen = np.arange(counts.sum()) + (firsts - counts.cumsum() + counts).repeat(counts)
    return (np.arange(xs[0], xs[columns]) * height).repeat(counts) + ys[row][chosen]
