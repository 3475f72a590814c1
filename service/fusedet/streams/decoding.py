"""Decodes a stream's packets on the CPU. Nothing else in this package knows a codec or a colour.

A GPU's decoder belongs beside `CpuDecoder`, with the same `decode` and its own kind of `Picture`.
`FrameReader` is the one place that chooses a decoder.
"""

from typing import NamedTuple

import av
import numpy as np
from av.video.codeccontext import VideoCodecContext

from fusedet.offline.video_reader import UprightConverter
from fusedet.streams.connection import MAX_PIXELS

# Threads hold frames back, so they are only for sizes that one core may be too slow for.
_MAX_PIXELS_FOR_ONE_THREAD, _THREADS = 3_000_000, 4


class Picture(NamedTuple):
    """A decoded frame. Its colours are converted only if it is used."""

    frame: av.VideoFrame
    converter: UprightConverter

    @property
    def pts(self) -> int | None:
        return self.frame.pts

    def model_input(self) -> np.ndarray:
        """What `Pipeline.predict` takes."""
        return self.converter.convert(self.frame)


class CpuDecoder:
    def __init__(self, codec: VideoCodecContext) -> None:
        self._codec = codec
        self._converter: UprightConverter | None = None
        codec.options = {"max_pixels": str(MAX_PIXELS)}
        is_large = codec.width * codec.height > _MAX_PIXELS_FOR_ONE_THREAD
        codec.thread_type, codec.thread_count = "AUTO", _THREADS if is_large else 1

    def decode(self, packet: av.Packet | None) -> list[Picture]:
        """A damaged packet gives nothing. None gives the frames that are still held."""
        try:
            frames = self._codec.decode(packet)
        except av.FFmpegError:
            frames = []
        if packet is None:
            self._codec.flush_buffers()
        if not frames:
            return []
        self._converter = self._converter or UprightConverter(frames[0], threads=1)
        return [Picture(frame, self._converter) for frame in frames]
