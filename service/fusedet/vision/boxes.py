"""Boxes with their confidences and classes, as named arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# A worker writes each box as float32 x1, y1, x2, y2, confidence, class: see kernels/gather.cu.
_COLUMNS = 6
BYTES_PER_BOX = 4 * _COLUMNS


@dataclass(slots=True)
class Boxes:
    corners: np.ndarray  # [n, 4]: x1, y1, x2, y2
    confidences: np.ndarray
    class_ids: np.ndarray

    @classmethod
    def from_bytes(cls, data: bytes | memoryview) -> "Boxes":
        """Reads a worker's output."""
        rows = np.frombuffer(data, np.float32).reshape(-1, _COLUMNS).astype(np.float64)
        return cls(rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int64))

    @classmethod
    def concatenate(cls, parts: Sequence["Boxes"]) -> "Boxes":
        return cls(
            np.concatenate([each.corners for each in parts]),
            np.concatenate([each.confidences for each in parts]),
            np.concatenate([each.class_ids for each in parts]),
        )

    def __len__(self) -> int:
        return len(self.class_ids)

    def __getitem__(self, chosen: slice | np.ndarray) -> "Boxes":
        return Boxes(self.corners[chosen], self.confidences[chosen], self.class_ids[chosen])
