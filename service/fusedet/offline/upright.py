"""Converts decoded video frames to upright RGB."""

from typing import NamedTuple

import av
import cv2
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter

from fusedet.core.errors import BadVideo


class Orientation(NamedTuple):
    transpose: bool = False
    flip: int | None = None  # as OpenCV takes it, and after any transposing

    @property
    def exif(self) -> int:
        return 1 + 4 * self.transpose + (None, 1, -1, 0).index(self.flip)


def orientation_of(frame: av.VideoFrame) -> Orientation:
    """Reads the display matrix, which may mirror the image as well as rotate it."""
    # In PyAV 17, `frame.side_data` would keep the frame until the garbage collector ran.
    side_data = SideDataContainer(frame)  # type: ignore[call-arg]
    if (matrix := side_data.get("DISPLAYMATRIX")) is None:
        return Orientation()
    a, b, _, c, d, *_ = np.frombuffer(bytes(matrix), np.int32).tolist()
    transpose = abs(b) > abs(a)
    flip_x, flip_y = (c < 0, b < 0) if transpose else (a < 0, d < 0)
    return Orientation(
        transpose, -1 if flip_x and flip_y else 1 if flip_x else 0 if flip_y else None
    )


class UprightConverter:
    """Only one thread may use it at a time."""

    def __init__(self, orientation: Orientation, threads: int = 0) -> None:
        """With 0, there is a thread for each core."""
        self.orientation, self._threads = orientation, threads
        self._reformatter = VideoReformatter()

    def convert(self, frame: av.VideoFrame) -> np.ndarray:
        try:
            rgb = self._reformatter.reformat(frame, format="rgb24", threads=self._threads)
            pixels: np.ndarray = rgb.to_ndarray()
        except av.FFmpegError as error:
            raise BadVideo(
                "It is not a video that can be read: its colours cannot be converted."
            ) from error
        if self.orientation.transpose:
            pixels = cv2.transpose(pixels)
        if self.orientation.flip is not None:
            pixels = cv2.flip(pixels, self.orientation.flip)
        return np.ascontiguousarray(pixels)
