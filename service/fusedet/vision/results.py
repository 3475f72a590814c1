"""Detections as replies and files list them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

STEPS = np.array([100, 100, 100, 100, 1e5, 1])  # to which each column is rounded


def rounded(rows: np.ndarray, steps: np.ndarray = STEPS) -> np.ndarray:
    return np.rint(rows * steps) / steps


def as_results(rows: np.ndarray, names: Sequence[str]) -> list[dict[str, Any]]:
    """From rows of x1, y1, x2, y2, confidence, class."""
    return [
        {
            "class": int(kind),
            "name": names[int(kind)],
            "confidence": confidence,
            "box": {"x1": x1, "y1": y1, "x2": x2, "y2": y2},
        }
        for x1, y1, x2, y2, confidence, kind in rows.tolist()
    ]
