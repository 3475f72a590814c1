"""Makes the kept boxes' masks from a segmentation model's prototypes."""

import cv2
import numpy as np

from fusedet.vision.masks import NOT_TRACED, bytes_per_row


def render_masks(
    prototypes: np.ndarray, coefficients: np.ndarray, stride: int, table: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """A mask is where the sum of the prototypes, each times the box's coefficient, is positive.

    The sum is upsampled bilinearly first, as in Ultralytics. This is a `runtime.masks.Render`.
    """
    bits = np.zeros(size, np.uint8)
    for (left, top, width, height, step), image, row, offset, _ in table.tolist():
        zoom = stride // step
        # A margin of one keeps the interpolation the same as in the whole image.
        x, y = max(left // zoom - 1, 0), max(top // zoom - 1, 0)
        near = prototypes[image, :, y : (top + height) // zoom + 2, x : (left + width) // zoom + 2]
        logits = np.einsum("c,cyx->yx", coefficients[row], near)
        logits = cv2.resize(logits, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_LINEAR)
        inside = logits[top - y * zoom :, left - x * zoom :][:height, :width] > 0
        packed = np.packbits(inside, axis=1, bitorder="little")
        rows = np.ndarray((height, bytes_per_row(width)), np.uint8, bits, offset)
        rows[:, : packed.shape[1]] = packed
    return bits, np.full(len(table), NOT_TRACED)
