"""Boxes with their confidences and classes, as named arrays."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fusedet.vision.geometry import Placement

# A worker writes each box as float32 x1, y1, x2, y2, confidence, class: see gather.cu.
_COLUMNS = 6
BYTES_PER_BOX = 4 * _COLUMNS
_ROW = np.dtype((np.float32, _COLUMNS))
_STEPS = np.array([100, 100, 100, 100, 1e5, 1])  # Replies have these fractions of each column.


@dataclass(slots=True)
class Boxes:
    corners: np.ndarray  # [n, 4]: x1, y1, x2, y2
    confidences: np.ndarray
    class_ids: np.ndarray
    extras: np.ndarray | None = None  # each box's mask, keypoints or four corners

    @classmethod
    def from_bytes(cls, data: bytes | memoryview) -> "Boxes":
        """Reads a worker's output, in the network's pixels."""
        return cls._from_rows(_rows(data).astype(np.float64))

    @classmethod
    def in_images(
        cls,
        outputs: Sequence[bytes | memoryview],
        placements: Sequence[Placement],
        rounded: bool = False,
    ) -> "Boxes":
        """Reads a worker's output for each image, and maps the boxes back into it.

        NumPy's calls take most of the time, so each one covers every column and image.
        """
        if len(outputs) == 1:
            rows, (offset, scale, limit) = _rows(outputs[0]), _inverse(placements[0])
        else:
            counts = [len(each) // BYTES_PER_BOX for each in outputs]
            table = np.array(list(map(_inverse, placements))).repeat(counts, axis=0)
            rows, (offset, scale, limit) = _rows(b"".join(outputs)), table.transpose(1, 0, 2)
        rows = np.minimum(np.maximum((rows - offset) * scale, 0.0), limit)
        return cls._from_rows(np.rint(rows * _STEPS) / _STEPS if rounded else rows)

    @classmethod
    def in_image(cls, rows: np.ndarray, placement: Placement, extras: np.ndarray) -> "Boxes":
        """Like `in_images`, for one image's rows, which may have further columns."""
        boxes = cls.in_images([rows[:, :_COLUMNS].tobytes()], [placement])
        boxes.extras = extras
        return boxes

    @classmethod
    def _from_rows(cls, rows: np.ndarray) -> "Boxes":
        return cls(rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int64))

    @classmethod
    def concatenate(cls, parts: Sequence["Boxes"]) -> "Boxes":
        extras = [each.extras for each in parts if each.extras is not None]
        return cls(
            np.concatenate([each.corners for each in parts]),
            np.concatenate([each.confidences for each in parts]),
            np.concatenate([each.class_ids for each in parts]),
            np.concatenate(extras) if extras else None,
        )

    def rounded(self) -> "Boxes":
        """To the same precision as `in_images` rounds to."""
        return Boxes(self.corners.round(2), self.confidences.round(5), self.class_ids, self.extras)

    def __len__(self) -> int:
        return len(self.class_ids)

    def __getitem__(self, chosen: slice | np.ndarray) -> "Boxes":
        extras = None if self.extras is None else self.extras[chosen]
        return Boxes(self.corners[chosen], self.confidences[chosen], self.class_ids[chosen], extras)


def _rows(data: bytes | memoryview) -> np.ndarray:
    return np.frombuffer(data, _ROW)


@functools.lru_cache(1024)  # A camera sends the same size every time.
def _inverse(placement: Placement) -> tuple[np.ndarray, ...]:
    """The offset, the scale and the upper limit that bring each column into the image."""
    width, height, resized_width, resized_height, left, top = placement
    scale_x, scale_y = width / resized_width, height / resized_height
    offset, scale = (left, top, left, top, 0, 0), (scale_x, scale_y, scale_x, scale_y, 1, 1)
    return tuple(np.array([offset, scale, (width, height, width, height, 1, np.inf)]))
