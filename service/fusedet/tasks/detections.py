"""The result of the detection task, which `Detector` and `Client` return.

`detect --url` starts a dozen processes that import this, so it must stay quick to import.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

DETECT: Final = "detect"


class Detection(NamedTuple):
    class_id: int
    name: str
    confidence: float
    box: tuple[float, float, float, float]


@dataclass(frozen=True, eq=False)
class Detections:
    """One image's detections, best first. Boxes are x1, y1, x2, y2 in the upright image."""

    boxes: NDArray[np.float64]
    confidences: NDArray[np.float64]
    class_ids: NDArray[np.int64]
    names: list[str]
    shape: tuple[int, int]  # the image's height and width
    track_ids: NDArray[np.int64] | None = None  # in the frames of a tracked video

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[Detection]:
        boxes = map(tuple, self.boxes.tolist())
        return map(Detection, self.class_ids.tolist(), self.names, self.confidences.tolist(), boxes)

    def _tracked(self, rows: NDArray[np.intp], track_ids: NDArray[np.int64]) -> "Detections":
        """Only these rows, with an id for each."""
        return replace(
            self,
            boxes=self.boxes[rows],
            confidences=self.confidences[rows],
            class_ids=self.class_ids[rows],
            names=[self.names[row] for row in rows.tolist()],
            track_ids=track_ids,
        )


def to_json(result: Detections) -> list[dict[str, Any]]:
    """The `results` of one image in a reply."""
    entries = [
        {
            "class": class_id,
            "name": name,
            "confidence": confidence,
            "box": {"x1": x1, "y1": y1, "x2": x2, "y2": y2},
        }
        for class_id, name, confidence, (x1, y1, x2, y2) in zip(
            result.class_ids.tolist(),
            result.names,
            result.confidences.tolist(),
            result.boxes.tolist(),
            strict=True,
        )
    ]
    if result.track_ids is not None:
        for entry, track_id in zip(entries, result.track_ids.tolist(), strict=True):
            entry["track_id"] = track_id
    return entries
