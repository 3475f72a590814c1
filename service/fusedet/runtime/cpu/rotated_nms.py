"""Selects oriented boxes, for which ONNX has no NMS."""

from collections.abc import Mapping

import numpy as np

from fusedet.vision.rotated import suppress_rotated


def select_rotated(
    outputs: Mapping[str, np.ndarray], feeds: Mapping[str, np.ndarray]
) -> np.ndarray:
    """Makes `selected_indices` from an engine's outputs, by the rules of ops/selection.py."""
    selected = []
    for image, scores in enumerate(outputs["scores"]):
        best, classes = scores.max(axis=1), scores.argmax(axis=1)
        (found,) = np.nonzero((best > feeds["conf"][image]) & feeds["class_mask"][image, classes])
        found = found[np.argsort(-best[found], kind="stable")]
        boxes = np.hstack([outputs["boxes"][image, found], outputs["extras"][image, found]])
        groups = classes[found] * (not feeds["agnostic"][image])
        kept = suppress_rotated(boxes, groups, feeds["iou"][image], feeds["max_det"][image])
        selected.append(np.column_stack([np.full(len(kept), image), groups[kept], found[kept]]))
    return np.concatenate(selected)
