"""A video frame that lies in a GPU's memory."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

# From the numbers that streams use (ITU-T H.273). FFmpeg takes an unstated matrix for BT.601.
_MATRICES = {2: 1, 5: 1, 6: 1, 1: 2, 9: 3}


def colour_code(matrix: int, is_full_range: bool) -> int | None:
    """How letterbox.cu is told what YUV levels mean. None for a matrix that it lacks."""
    return 2 * _MATRICES[matrix] + is_full_range if matrix in _MATRICES else None


@dataclass(frozen=True, slots=True)
class GpuFrame:
    """NV12, with tightly packed rows. Its memory is in use for as long as this object lives."""

    width: int  # upright
    height: int
    orientation: int  # as in EXIF
    colours: int  # from `colour_code`
    parts: tuple[bytes]  # what a job carries in place of the pixels: where they lie
    download: Callable[[], np.ndarray]  # gives upright RGB

    @property
    def nbytes(self) -> int:
        return self.width * self.height * 3 // 2


def pixels_of(image: np.ndarray | GpuFrame) -> np.ndarray:
    return image.download() if isinstance(image, GpuFrame) else image
