"""Decides which cells of each kept box's mask a worker computes, and packs the result."""

from collections.abc import Callable

import numpy as np

from fusedet.runtime.backend import BatchOutput
from fusedet.spec.detector_io import DetectorIO
from fusedet.spec.params import AS_OUTLINES, AS_TILE_BITS, NO_MASKS
from fusedet.vision.masks import BYTES_PER_POINT, MASKED_BOX, NOT_TRACED, WINDOW, bytes_per_row

# Once an image's boxes cover its input this many times, the masks of the rest are not upsampled.
MAX_FINE_COVER = 64
# An image has dozens of tiles, so a tile's masks may have only this many bits for each input pixel.
MAX_TILE_COVER = 16
# An outline may take the place of a mask's bits, and of this many points more.
SPARE_POINTS = 128
# `row` is the box's among the batch's. `offset` is the first byte of its mask among the batch's.
MASK_JOB = np.dtype(
    [("window", WINDOW), *((name, "<i4") for name in ("image", "row", "offset", "max_points"))]
)
# Takes MASK_JOB records and the size of all their masks. Returns those bytes, and the number of
# points in each outline.
Render = Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]]


def add_masks(boxes: BatchOutput, jobs: np.ndarray, io: DetectorIO, render: Render) -> BatchOutput:
    """Turns rows of boxes into each job's bytes for `read_masks`."""
    counts = np.maximum(boxes.counts, 0)
    row_starts, images = np.append(0, counts.cumsum()), np.arange(len(jobs)).repeat(counts)
    table, listed = np.zeros(len(images), MASK_JOB), np.empty(len(images), MASKED_BOX)
    windows = _windows(boxes.rows[:, :4], row_starts[images], io)
    forms, tile_bits = jobs["mask_form"][images], MAX_TILE_COVER * io.input_pixels
    if (is_tile := forms == AS_TILE_BITS).any():
        ends = _offsets(_bit_bytes(windows))
        windows[is_tile & ((ends[1:] - ends[row_starts[images]]) * 8 > tile_bits)] = 0
    windows[forms == NO_MASKS] = 0
    sizes = _bit_bytes(windows)
    may_trace = (forms == AS_OUTLINES) & (sizes > 0)
    room = sizes + may_trace * SPARE_POINTS * BYTES_PER_POINT
    listed["window"] = table["window"] = windows.view(WINDOW)[:, 0]
    listed["box"], listed["points"], offsets = boxes.rows[:, :6], NOT_TRACED, _offsets(room)
    table["image"], table["row"], table["offset"] = images, np.arange(len(images)), offsets[:-1]
    table["max_points"], data = may_trace * room // BYTES_PER_POINT, np.empty(0, np.uint8)
    if (is_rendered := sizes > 0).any():
        data, listed["points"][is_rendered] = render(table[is_rendered], int(offsets[-1]))
    sizes = np.where(listed["points"] == NOT_TRACED, sizes, listed["points"] * BYTES_PER_POINT)
    spans = zip(offsets.tolist(), sizes.tolist(), strict=False)
    return _pack(boxes, listed, [data.data[start : start + size] for start, size in spans])


def _pack(boxes: BatchOutput, listed: np.ndarray, masks: list[memoryview]) -> BatchOutput:
    outputs, sizes, last = [], boxes.counts.copy(), 0
    for image, count in enumerate(boxes.counts.tolist()):
        if count >= 0:
            own = slice(last, last := last + count)
            head = count.to_bytes(4, "little") + listed[own].tobytes()
            outputs.append(b"".join([head, *masks[own]]))
            sizes[image] = len(outputs[-1])
    return BatchOutput(sizes, np.frombuffer(b"".join(outputs), np.uint8), boxes.inference_seconds)


def _bit_bytes(windows: np.ndarray) -> np.ndarray:
    return bytes_per_row(windows[:, 2]) * windows[:, 3]


def _offsets(sizes: np.ndarray) -> np.ndarray:
    """The first byte of each mask, and then the end of the last."""
    return np.append(0, sizes.cumsum())


def _windows(corners: np.ndarray, first_rows: np.ndarray, io: DetectorIO) -> np.ndarray:
    """The fields of WINDOW as columns. A cell is in a window if its top left corner is in the box.

    `first_rows` holds the position of the first box of each box's image.
    """
    assert io.extras
    corners = np.nan_to_num(corners).clip(0, (io.width, io.height) * 2)
    areas = np.abs((corners[:, 2:] - corners[:, :2]).prod(axis=1, dtype=np.float64))
    covered = np.append(0, areas.cumsum())
    is_fine = covered[1:] - covered[first_rows] <= MAX_FINE_COVER * io.input_pixels
    steps = np.where(is_fine, 1, io.extras.mask_stride)[:, None]
    cells = np.ceil(corners / steps)
    sizes = np.maximum(cells[:, 2:] - cells[:, :2], 0)
    return np.hstack([cells[:, :2], sizes, steps]).astype("<i4", order="C")
