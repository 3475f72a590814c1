"""Decodes a video track on the GPU, and leaves its frames there."""

import functools
import logging
import threading
from typing import TYPE_CHECKING, NamedTuple

import av
import numpy as np
from av.video.stream import VideoStream

from fusedet.core.errors import GpuError, NvdecError
from fusedet.offline.bitstream import Bitstream, copy_of
from fusedet.offline.upright import Orientation, UprightConverter, orientation_of
from fusedet.vision.frames import GpuFrame, colour_code

if TYPE_CHECKING:
    from fusedet.runtime.gpu.frame_memory import FrameMemory
    from fusedet.runtime.gpu.nvdec import Nvdec, NvdecSession

_log = logging.getLogger(__name__)
_CODECS = ("h264", "hevc", "av1")
_FULL_RANGE = 2  # AVCOL_RANGE_JPEG
_MAX_HELD_FRAMES = 40  # Reordering takes at most 16.
_FIRST_STAMP = 1 << 30  # A frame may be shown before the first, and no stamp may be negative.
_HOLE = bytes(32)  # as a crash or a broken download leaves. NVDEC hides it, and reports nothing.
_opening = threading.Lock()


def open_nvdec(track: VideoStream, is_shared: bool = False) -> "Nvdec | None":
    """The process's NVDEC. None for another codec, or with one warning if there is no NVDEC."""
    if track.codec_context.codec.canonical_name not in _CODECS:
        return None
    with _opening:
        return _open_once(is_shared)


@functools.cache
def _open_once(is_shared: bool) -> "Nvdec | None":
    try:
        from fusedet.runtime.gpu.nvdec import Nvdec

        return Nvdec(is_shared)
    except GpuError as error:
        _log.warning("Video is decoded on the CPU. %s", error)
        return None


class GpuPicture(NamedTuple):
    frame: GpuFrame
    pts: int | None
    duration: int | None

    def model_input(self) -> GpuFrame:
        return self.frame


class _Format(NamedTuple):
    width: int  # as stored
    height: int
    matrix: int  # as FFmpeg numbers it
    levels: int
    colours: int  # from `colour_code`
    orientation: Orientation


class _Sent(NamedTuple):
    pts: int | None
    duration: int | None
    is_shown: bool


class GpuVideoDecoder:
    """It is of no more use after an NvdecError, and the CPU should then take over.

    The library tells nothing of a frame's colours, and hides a change of size, so the track's own
    decoder reads each key frame whose headers are new.

    Unless the video `is_live`, any sign of a missing or damaged frame is an NvdecError.
    """

    def __init__(self, nvdec: "Nvdec", track: VideoStream, is_live: bool) -> None:
        self._nvdec, self._codec, self._is_live = nvdec, track.codec_context, is_live
        try:
            self._bitstream = Bitstream(track)
        except av.FFmpegError as error:
            raise NvdecError("its headers are damaged") from error
        self._session: NvdecSession | None = None
        self._format: _Format | None = None
        self._headers: bytes | None = None  # from which the format was read
        self._held: dict[int, _Sent] = {}  # by stamp
        self._is_started = False
        self._shift: int | None = None  # from a timestamp to a stamp
        self._highest, self._first_shown = _FIRST_STAMP, 0
        nvdec.has_seen_damage()  # in an earlier video

    def decode(self, packet: av.Packet | None) -> list[GpuPicture]:
        """None gives the frames that are still held. Decoding then resumes at a key frame."""
        if packet is None:
            return self._flush()
        if not (self._is_started or packet.is_keyframe):
            self._doubt("it does not begin with a key frame")
            return []
        try:
            data = self._bitstream.read(packet)
            is_known = self._bitstream.headers == self._headers
            pictures = [] if is_known else self._follow_format(packet)
        except av.FFmpegError as error:
            raise NvdecError("a packet is damaged") from error
        if not self._is_live and _HOLE in data:
            raise NvdecError("a frame is damaged")
        stamp = self._stamp(packet)
        if packet.is_keyframe:
            self._first_shown, self._is_started = 0 if self._is_started else stamp, True
        if is_incomplete := stamp < self._first_shown:
            self._doubt("it begins with frames that need earlier ones")
        is_shown = not (is_incomplete or packet.is_discard)
        self._held[stamp] = _Sent(packet.pts, packet.duration, is_shown)
        if len(self._held) > _MAX_HELD_FRAMES:
            raise NvdecError("its packets give no frames")
        return pictures + self._run(data, stamp)

    def _stamp(self, packet: av.Packet) -> int:
        """NVDEC may sort stamps, so they rise in the order of showing even if timestamps jump."""
        pts, stamp = packet.pts, self._highest + 1
        if self._is_started and (pts is None) != (self._shift is None):
            self._doubt("only some of its frames have timestamps")
        if pts is not None:
            if self._shift is None or (packet.is_keyframe and pts + self._shift < stamp):
                self._shift = stamp - pts
            stamp = max(pts + self._shift, 0)
        self._highest = max(self._highest, stamp)
        return stamp

    def _follow_format(self, key: av.Packet) -> list[GpuPicture]:
        """Starts a new session if the format has changed, and returns the last one's frames."""
        try:
            # A copy lacks the flag with which a trim hides a frame.
            frames = self._codec.decode(copy_of(key)) + self._codec.decode(None)
        finally:
            self._codec.flush_buffers()
        if not frames:
            raise NvdecError("a key frame gives no picture")
        self._headers = self._bitstream.headers
        if (found := _format_of(frames[0])) == self._format:
            return []
        pictures, self._session = self._flush(), None
        self._format, name = found, self._codec.codec.canonical_name
        self._session = self._nvdec.open(name, found.width, found.height, self._is_live)
        return pictures

    def _flush(self) -> list[GpuPicture]:
        pictures = self._run(b"", 0) if self._is_started else []
        if self._held:
            self._doubt("frames are missing")
        self._held, self._is_started = {}, False
        return pictures

    def _run(self, data: bytes, stamp: int) -> list[GpuPicture]:
        assert self._session and self._format
        pictures = []
        for own, memory in self._session.decode(data, stamp):
            if (sent := self._claim(own)).is_shown:
                pictures.append(GpuPicture(_frame(memory, self._format), sent.pts, sent.duration))
        if not self._is_live and self._nvdec.has_seen_damage():
            raise NvdecError("a frame is damaged")
        return pictures

    def _claim(self, stamp: int) -> _Sent:
        """What was sent with a frame's packet. Earlier packets will no longer give a frame."""
        held, first = self._held, min(self._held, default=None)
        if first is not None and (stamp == first or held[first].pts is None):
            return held.pop(first)
        self._doubt("frames are missing, or out of order")
        self._held = {each: sent for each, sent in held.items() if each > stamp}
        return held.get(stamp, _Sent(None, None, True))

    def _doubt(self, cause: str) -> None:
        if not self._is_live:
            raise NvdecError(cause)


def _format_of(frame: av.VideoFrame) -> _Format:
    colours = colour_code(frame.colorspace, frame.color_range == _FULL_RANGE)
    if frame.format.name not in ("yuv420p", "yuvj420p"):
        cause = f"it is {frame.format.name}, and not 8-bit 4:2:0"
    elif frame.interlaced_frame:
        cause = "it is interlaced"
    elif frame.width % 2 or frame.height % 2:
        cause = "its width or height is odd"
    elif colours is None:
        cause = "its colours are not BT.601, BT.709 or BT.2020"
    else:
        tags = frame.colorspace, frame.color_range
        return _Format(frame.width, frame.height, *tags, colours, orientation_of(frame))
    raise NvdecError(cause, is_lasting=True)


def _frame(memory: "FrameMemory", found: _Format) -> GpuFrame:
    turn, download = found.orientation, functools.partial(_download, memory, found)
    width, height = (found.height, found.width) if turn.transpose else (found.width, found.height)
    return GpuFrame(width, height, turn.exif, found.colours, (memory.reference,), download)


def _download(memory: "FrameMemory", found: _Format) -> np.ndarray:
    """As planes, which FFmpeg converts just as it does a frame that the CPU has decoded."""
    levels, area = memory.download(), found.width * found.height
    levels[area:] = levels[area:].reshape(-1, 2).T.ravel()
    frame = av.VideoFrame.from_ndarray(levels.reshape(-1, found.width), "yuv420p")
    frame.colorspace, frame.color_range = found.matrix, found.levels
    return UprightConverter(found.orientation, threads=1).convert(frame)
