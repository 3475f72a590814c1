"""Decodes a stream's packets. Nothing else in this package knows a codec or a colour."""

import logging
import math
import time
from typing import NamedTuple

import av
import numpy as np
from av.video.codeccontext import VideoCodecContext
from av.video.stream import VideoStream

from fusedet.core.errors import NvdecError
from fusedet.offline.gpu_video import GpuPicture, GpuVideoDecoder, open_nvdec
from fusedet.offline.upright import UprightConverter, orientation_of
from fusedet.streams.connection import MAX_PIXELS

_log = logging.getLogger(__name__)
# Threads hold frames back, so they are only for sizes that one core may be too slow for.
_MAX_PIXELS_FOR_ONE_THREAD, _THREADS = 3_000_000, 4
_MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS = 5.0, 300.0


class CpuPicture(NamedTuple):
    """A decoded frame. Its colours are converted only if it is used."""

    frame: av.VideoFrame
    converter: UprightConverter

    @property
    def pts(self) -> int | None:
        return self.frame.pts

    def model_input(self) -> np.ndarray:
        """What `Pipeline.predict` takes."""
        return self.converter.convert(self.frame)


Picture = CpuPicture | GpuPicture


class CpuDecoder:
    def __init__(self, codec: VideoCodecContext) -> None:
        self._codec = codec
        self._converter: UprightConverter | None = None
        codec.options = {"max_pixels": str(MAX_PIXELS)}
        is_large = codec.width * codec.height > _MAX_PIXELS_FOR_ONE_THREAD
        codec.thread_type, codec.thread_count = "AUTO", _THREADS if is_large else 1

    def decode(self, packet: av.Packet | None) -> list[CpuPicture]:
        """A damaged packet gives nothing. None gives the frames that are still held."""
        try:
            frames = self._codec.decode(packet)
        except av.FFmpegError:
            frames = []
        if packet is None:
            self._codec.flush_buffers()
        if not frames:
            return []
        self._converter = self._converter or UprightConverter(orientation_of(frames[0]), threads=1)
        return [CpuPicture(frame, self._converter) for frame in frames]


class StreamDecoder:
    """Decodes on the GPU where it can. When that fails, the CPU stands in until the next try."""

    def __init__(self, track: VideoStream, name: str, on_gpu: bool) -> None:
        self._track, self._name, self._cpu = track, name, CpuDecoder(track.codec_context)
        self._nvdec = open_nvdec(track, is_shared=True) if on_gpu else None
        self._gpu: GpuVideoDecoder | None = None
        self._next_try, self._backoff, self._cause = 0.0, _MIN_RETRY_SECONDS, ""
        self._needs_key_frame = False

    def decode(self, packet: av.Packet | None) -> list[Picture]:
        """Like `CpuDecoder.decode`. Raises GpuError if the GPU is lost to this process."""
        pictures: list[Picture] = []
        is_key = packet is not None and packet.is_keyframe
        try:
            if self._nvdec and not self._gpu and is_key and time.monotonic() >= self._next_try:
                pictures += self._cpu.decode(None)
                self._gpu = GpuVideoDecoder(self._nvdec, self._track, is_live=True)
            if self._gpu:
                return [*pictures, *self._gpu.decode(packet)]
        except NvdecError as error:
            self._fall_back(error)
        # The CPU has not seen the frames that the next ones refer to.
        self._needs_key_frame = self._needs_key_frame and not is_key
        return pictures if self._needs_key_frame else [*pictures, *self._cpu.decode(packet)]

    def _fall_back(self, error: NvdecError) -> None:
        self._gpu, self._needs_key_frame = None, True
        self._next_try = math.inf if error.is_lasting else time.monotonic() + self._backoff
        self._backoff = min(2 * self._backoff, _MAX_RETRY_SECONDS)
        if str(error) != self._cause:
            self._cause = str(error)
            _log.warning(
                "The stream is decoded on the CPU, since %s.", error, extra={"stream": self._name}
            )
