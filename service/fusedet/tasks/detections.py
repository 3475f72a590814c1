"""What `Detector` and `Client` return."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Detection(NamedTuple):
    class_id: int
    name: str
    confidence: float
    box: tuple[float, float, float, float]


@dataclass(frozen=True, eq=False)
class Detections:
    """One image's, best first. Boxes are x1, y1, x2, y2 in the upright image's pixels."""

    boxes: NDArray[np.float64]
    confidences: NDArray[np.float64]
    class_ids: NDArray[np.int64]
    names: list[str]
    shape: tuple[int, int]  # the image's height and width

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[Detection]:
        boxes = map(tuple, self.boxes.tolist())
        return map(Detection, self.class_ids.tolist(), self.names, self.confidences.tolist(), boxes)


def from_rows(rows: np.ndarray, names: list[str], shape: tuple[int, int]) -> Detections:
    return Detections(rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int64), names, shape)


def to_rows(found: Detections) -> np.ndarray:
    rows = np.empty((len(found.names), 6))
    rows[:, :4], rows[:, 4], rows[:, 5] = found.boxes, found.confidences, found.class_ids
    return rows
