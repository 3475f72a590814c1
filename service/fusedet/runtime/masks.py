"""Decides which cells of each kept box's mask a worker computes, and packs the result."""

from collections.abc import Callable

import numpy as np

from fusedet.runtime.backend import BatchOutput
from fusedet.spec.detector_io import DetectorIO
from fusedet.spec.params import SKIP_ALL, SKIP_PAST_TILE_LIMIT
from fusedet.vision.masks import MASKED_BOX, WINDOW, bytes_per_row

# Once an image's boxes cover its input this many times, the masks of the rest are not upsampled.
MAX_FINE_COVER = 64
# An image has dozens of tiles, so a tile's masks may have only this many bits for each input pixel.
MAX_TILE_COVER = 16
# `row` is the box's among the batch's. `offset` is the first byte of its mask among the batch's.
MASK_JOB = np.dtype([("window", WINDOW), ("image", "<i4"), ("row", "<i4"), ("offset", "<u4")])
# Takes MASK_JOB records and the size of all their masks, and returns those bytes.
Render = Callable[[np.ndarray, int], np.ndarray]


def add_masks(boxes: BatchOutput, jobs: np.ndarray, io: DetectorIO, render: Render) -> BatchOutput:
    """Turns rows of boxes into each job's bytes for `read_masks`."""
    counts = np.maximum(boxes.counts, 0)
    row_starts, images = np.append(0, counts.cumsum()), np.arange(len(jobs)).repeat(counts)
    table, listed = np.zeros(len(images), MASK_JOB), np.empty(len(images), MASKED_BOX)
    windows = _windows(boxes.rows[:, :4], row_starts[images], io)
    offsets, skips = _offsets(windows), jobs["skips_masks"][images]
    if skips.any():
        is_past = (offsets[1:] - offsets[row_starts[images]]) * 8 > MAX_TILE_COVER * io.input_pixels
        windows[(skips == SKIP_ALL) | ((skips == SKIP_PAST_TILE_LIMIT) & is_past)] = 0
        offsets = _offsets(windows)
    listed["window"] = table["window"] = windows.view(WINDOW)[:, 0]
    listed["box"] = boxes.rows[:, :6]
    table["image"], table["row"], table["offset"] = images, np.arange(len(images)), offsets[:-1]
    table = table[np.diff(offsets) > 0]
    bits = render(table, int(offsets[-1])) if len(table) else np.empty(0, np.uint8)
    parts, sizes = [np.empty(0, np.uint8)], boxes.counts.copy()
    for image in np.flatnonzero(boxes.counts >= 0).tolist():
        first, last = row_starts[image : image + 2]
        count = np.array([last - first], "<i4").view(np.uint8)
        parts += count, listed[first:last].view(np.uint8), bits[offsets[first] : offsets[last]]
        sizes[image] = sum(map(len, parts[-3:]))
    return BatchOutput(sizes, np.concatenate(parts), boxes.inference_seconds)


def _offsets(windows: np.ndarray) -> np.ndarray:
    """The first byte of each window's mask, and then the end of the last."""
    return np.append(0, (bytes_per_row(windows[:, 2]) * windows[:, 3]).cumsum())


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
