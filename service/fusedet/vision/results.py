"""Detections as replies and files list them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

STEPS = np.array([100, 100, 100, 100, 1e5, 1])  # to which each column is rounded


def rounded(rows: np.ndarray, steps: np.ndarray = STEPS) -> np.ndarray:
    return np.rint(rows * steps) / steps


def as_results(
    ids: Iterable[int],
    names: Iterable[str],
    confidences: Iterable[float],
    boxes: Iterable[Sequence[float]],
) -> list[dict[str, Any]]:
    return [
        {
            "class": kind,
            "name": name,
            "confidence": confidence,
            "box": {"x1": x1, "y1": y1, "x2": x2, "y2": y2},
        }
        for kind, name, confidence, (x1, y1, x2, y2) in zip(
            ids, names, confidences, boxes, strict=True
        )
    ]
