"""Reads a video's frames and their times, through PyAV."""

import errno
import itertools
import logging
import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from fusedet.core.errors import BadVideo, NvdecError
from fusedet.offline.gpu_video import GpuPicture, GpuVideoDecoder, open_nvdec
from fusedet.offline.upright import UprightConverter, orientation_of
from fusedet.vision.frames import GpuFrame
from fusedet.vision.limits import MAX_MEGAPIXELS

_log = logging.getLogger(__name__)
_Decoded = av.VideoFrame | GpuPicture
_UNREADABLE = "It is not a video that can be read"
_DEFAULT_RATE = Fraction(25)  # for a file that gives none
_MAX_HELD_FRAMES = 64  # by a decoder's threads, and for reordering
_RESTART_SECONDS = 0.5  # A larger jump back in the timestamps starts a concatenated recording.


class Track(NamedTuple):
    """The properties of a video track that its annotated copy must keep."""

    origin: float  # the first frame's timestamp, in seconds
    rate: Fraction
    pixel_aspect: Fraction  # of the upright image


class FrameTiming(NamedTuple):
    time: float  # in seconds, from the first frame
    duration: float
    track: Track


@contextmanager
def open_media(path: str) -> Iterator[InputContainer]:
    """Opens a file with all protocols off, so that a playlist cannot open a URL or other file."""
    with (
        open(os.path.abspath(path), "rb") as file,
        av.open(
            file, "r", container_options={"protocol_whitelist": "none"}, metadata_errors="replace"
        ) as container,
    ):
        yield container


def first_video_track(container: InputContainer) -> VideoStream:
    """Raises BadVideo if there is none that can be decoded."""
    videos = container.streams.video
    tracks = [each for each in videos if not each.disposition & Disposition.attached_pic]
    if not tracks:
        raise BadVideo(f"{_UNREADABLE}: it has no video track.")
    if tracks[0].codec_context is None:
        raise BadVideo(f"{_UNREADABLE}: FFmpeg has no decoder for it. Convert it to H.264.")
    if tracks[0].width * tracks[0].height > MAX_MEGAPIXELS * 10**6:
        raise BadVideo(f"Its frames are over {MAX_MEGAPIXELS} megapixels. Scale it down.")
    return tracks[0]


def frame_rate(stream: VideoStream) -> Fraction:
    rate = stream.guessed_rate or stream.average_rate
    return rate if rate and rate < 1000 else _DEFAULT_RATE


class VideoReader:
    """Reads a file's first video track. For damage, raises BadVideo after the last frame."""

    def __init__(self, path: str, on_gpu: bool = False) -> None:
        """With `on_gpu`, frames are decoded and left there, where the video suits that."""
        if not os.path.isfile(path):
            raise BadVideo("There is no such file.")
        self._path, self._on_gpu, self._stack = path, on_gpu, ExitStack()
        self._converter: UprightConverter | None = None
        self._errors = 0
        self._reached = 0.0  # the latest packet's end, in seconds

    def __enter__(self) -> "VideoReader":
        try:
            self._open()
        except BaseException:
            self._stack.close()
            raise
        stream = self._stream
        self._rate = frame_rate(stream)
        seconds = (self._container.duration or 0) / av.time_base
        self.estimated_frames = stream.frames or round(seconds * self._rate)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def frames(self) -> Iterator[tuple[_Decoded, FrameTiming]]:
        count, track = 0, None
        time = end = shift = 0.0
        for frame in self._decoded():
            stamp = self._timestamp(frame)
            if track is None:
                aspect = self._stream.sample_aspect_ratio or Fraction(1)
                aspect = 1 / aspect if self._is_transposed(frame) else aspect
                track = Track(stamp or 0.0, self._rate, aspect)
                shift = -track.origin
            elif stamp is not None and stamp + shift > time:
                time = stamp + shift
            else:
                if stamp is not None and stamp + shift < time - _RESTART_SECONDS:
                    shift = end - stamp
                time = end
            duration = self._seconds(frame.duration) or float(1 / self._rate)
            end, count = time + duration, count + 1
            yield frame, FrameTiming(round(time, 6), duration, track)
        self._check_complete(count)

    def upright(self, frame: _Decoded) -> np.ndarray | GpuFrame:
        if isinstance(frame, GpuPicture):
            return frame.frame
        return self._converter_for(frame).convert(frame)

    def _is_transposed(self, frame: _Decoded) -> bool:
        if isinstance(frame, GpuPicture):
            return frame.frame.orientation >= 5
        return self._converter_for(frame).orientation.transpose

    def _converter_for(self, frame: av.VideoFrame) -> UprightConverter:
        """The first frame says how all are turned."""
        self._converter = self._converter or UprightConverter(orientation_of(frame))
        return self._converter

    def _open(self) -> None:
        try:
            self._container = self._stack.enter_context(open_media(self._path))
        except av.FFmpegError as error:
            raise BadVideo(f"{_UNREADABLE}.") from error
        except OSError as error:
            if error.errno == errno.EINVAL:  # FFmpeg sought before the start of an empty file.
                raise BadVideo(f"{_UNREADABLE}.") from error
            raise BadVideo(f"Cannot read it: {error.strerror}.") from error
        self._stream = first_video_track(self._container)

    def _reopen(self) -> None:
        self._stack.close()
        self._open()
        self._errors = 0

    def _decoded(self) -> Iterator[_Decoded]:
        """If the GPU fails, the CPU starts again, so that it alone judges any damage."""
        yielded = 0
        if self._on_gpu and (nvdec := open_nvdec(self._stream)):
            try:
                if self._container.format.name == "avi":
                    raise NvdecError("AVI has no timestamps for the order of showing")
                decode = GpuVideoDecoder(nvdec, self._stream, is_live=False).decode
                for picture in itertools.chain.from_iterable(map(decode, self._packets())):
                    yielded += 1
                    yield picture
                return
            except NvdecError as error:
                _log.info("%s is decoded on the CPU, since %s.", self._path, error)
            self._reopen()
        yield from itertools.islice(self._decoded_on_cpu(), yielded, None)

    def _decoded_on_cpu(self) -> Iterator[av.VideoFrame]:
        """Decodes with threads, and starts again on one thread at the first bad packet.

        With threads, a bad packet would also lose the good frames that are being decoded.
        """
        yielded = 0
        self._stream.thread_type = "AUTO"
        for frame in self._decode():
            if frame is None:
                break
            yielded += 1
            yield frame
        else:
            return
        self._reopen()
        for frame in self._decode():
            if frame is not None and (yielded := yielded - 1) < 0:
                yield frame

    def _decode(self) -> Iterator[av.VideoFrame | None]:
        """Yields the frames, and None wherever frames may be missing."""
        # A captured stream states no length, and may begin between key frames. That is normal.
        has_begun = self._stated_seconds() > 0
        pending, last = 0, None
        stamps: deque[int | None] = deque(maxlen=_MAX_HELD_FRAMES)
        for packet in self._packets():
            if packet is not None and not packet.is_discard:
                pending += 1
                stamps.append(packet.pts)
            has_begun = has_begun or (packet is not None and packet.is_keyframe)
            try:
                frames = self._stream.decode(packet)
            except av.FFmpegError:
                self._errors += has_begun
                yield None
                continue
            for last in frames:
                pending -= 1
                self._errors += last.is_corrupt
                yield last
        if pending > 0 and last is not None and _ends_early(last, stamps):
            yield None  # PyAV raises no error while it flushes the decoder.

    def _packets(self) -> Iterator[av.Packet | None]:
        """Yields the track's packets and then None, which flushes the decoder."""
        counts_any_track = not self._track_has_length()
        try:
            for packet in self._container.demux():
                if not packet.size:
                    continue
                is_ours = packet.stream.index == self._stream.index
                stamp = packet.dts if packet.pts is None else packet.pts
                if stamp is not None and (is_ours or counts_any_track):
                    end = float((stamp + (packet.duration or 0)) * packet.time_base)
                    self._reached = max(self._reached, end)
                if is_ours:
                    yield packet
        except (av.FFmpegError, OSError):
            self._errors += 1
        except IndexError:  # PyAV raises it at the end of a file in which a track began late.
            pass
        yield None

    def _timestamp(self, frame: _Decoded) -> float | None:
        # AVI stores only the order of decoding, and FFmpeg's guesses from it come out shuffled.
        is_avi = self._container.format.name == "avi"
        stamp = frame.dts if is_avi and isinstance(frame, av.VideoFrame) else frame.pts
        return None if stamp is None else self._seconds(stamp)

    def _seconds(self, ticks: int | None) -> float:
        return float((ticks or 0) * (self._stream.time_base or 0))

    def _track_has_length(self) -> bool:
        return self._container.format.name.startswith(("mov", "avi"))

    def _stated_seconds(self) -> float:
        """The duration that the file states, or 0 if FFmpeg only estimates it.

        A frame count would not do, because a trimmed video keeps hidden frames.
        """
        name = self._container.format.name
        if self._track_has_length():
            return self._seconds(self._stream.frames if name == "avi" else self._stream.duration)
        if name.startswith(("matroska", "flv", "asf")):
            return (self._container.duration or 0) / av.time_base
        return 0

    def _check_complete(self, count: int) -> None:
        if not count:
            raise BadVideo(f"{_UNREADABLE}.")
        stated = self._stated_seconds()
        slack = min(stated / 10, 2) + 2 / self._rate  # The last frame's length may be unknown.
        if self._reached < stated - slack:
            raise BadVideo(
                f"It is damaged or cut short: it ends at {self._reached:.1f} of {stated:.1f} s. "
                f"{count:,} frames were read."
            )
        if self._errors:
            places = "1 place" if self._errors == 1 else f"{self._errors:,} places"
            raise BadVideo(f"It is damaged in {places}. {count:,} frames were read.")


def _ends_early(last: av.VideoFrame, stamps: Iterable[int | None]) -> bool:
    """Whether any of the final packets' timestamps come after the last decoded frame.

    One such packet is allowed for an interlaced frame, since each field may be a packet.
    """
    if last.pts is None:
        return not last.interlaced_frame
    return sum(each > last.pts for each in stamps if each is not None) > last.interlaced_frame
