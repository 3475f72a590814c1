"""The CPU's counterpart of kernels/nvrtc/gather.cu."""

import numpy as np


def gather(
    selected: np.ndarray,
    boxes: np.ndarray,
    scores: np.ndarray,
    max_det: np.ndarray,
    extras: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Each image's count, and rows of x1, y1, x2, y2, confidence, class: by image, best first.

    `selected` may be in any order, and may have rows of -1. Any `extras` become further columns.
    """
    images, _, candidates = selected[selected[:, 0] >= 0].T
    class_scores = scores[images, candidates]
    confidences = class_scores.max(axis=1)
    order = np.lexsort((candidates, -confidences, images))
    owners = images[order]
    rank = np.arange(len(order)) - np.searchsorted(owners, owners)
    kept = order[rank < max_det[owners]]
    rows = np.column_stack(
        (
            boxes[images[kept], candidates[kept]],
            confidences[kept],
            class_scores[kept].argmax(axis=1),
            *([] if extras is None else [extras[images[kept], candidates[kept]]]),
        )
    )
    counts = np.bincount(images[kept], minlength=len(max_det))
    return counts.astype(np.int32), rows.astype(np.float32)
