"""Reads a video's frames and their times, through PyAV."""

import errno
import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream

from fusedet.vision.limits import MAX_MEGAPIXELS

_UNREADABLE = "It is not a video that can be read"
_DEFAULT_RATE = Fraction(25)  # for a file that gives none
_MAX_HELD_FRAMES = 64  # by a decoder's threads, and for reordering
_RESTART_SECONDS = 0.5  # A larger jump back in the timestamps starts a concatenated recording.


class BadVideo(Exception):
    """A video cannot be read, or is damaged. The message is written for users."""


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


class UprightConverter:
    """Converts a video's frames to RGB, turned as its first frame says."""

    def __init__(self, first: av.VideoFrame, threads: int = 0) -> None:
        """With 0, there is a thread for each core."""
        self._threads = threads
        self.orientation, self._reformatter = _orientation_of(first), VideoReformatter()

    def convert(self, frame: av.VideoFrame) -> np.ndarray:
        try:
            rgb = self._reformatter.reformat(frame, format="rgb24", threads=self._threads)
            pixels: np.ndarray = rgb.to_ndarray()
        except av.FFmpegError as error:
            raise BadVideo(f"{_UNREADABLE}: its colours cannot be converted.") from error
        if self.orientation.transpose:
            pixels = cv2.transpose(pixels)
        if self.orientation.flip is not None:
            pixels = cv2.flip(pixels, self.orientation.flip)
        return np.ascontiguousarray(pixels)


class VideoReader:
    """Reads a file's first video track. For damage, raises BadVideo after the last frame."""

    def __init__(self, path: str) -> None:
        if not os.path.isfile(path):
            raise BadVideo("There is no such file.")
        self._path, self._stack = path, ExitStack()
        self._converter: UprightConverter  # set at the first frame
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

    def frames(self) -> Iterator[tuple[av.VideoFrame, FrameTiming]]:
        count, track = 0, None
        time = end = shift = 0.0
        for frame in self._decoded():
            stamp = self._timestamp(frame)
            if track is None:
                self._converter = UprightConverter(frame)
                aspect = self._stream.sample_aspect_ratio or Fraction(1)
                aspect = 1 / aspect if self._converter.orientation.transpose else aspect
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

    def upright_pixels(self, frame: av.VideoFrame) -> np.ndarray:
        return self._converter.convert(frame)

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

    def _decoded(self) -> Iterator[av.VideoFrame]:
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
        self._stack.close()
        self._open()
        self._errors = 0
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

    def _timestamp(self, frame: av.VideoFrame) -> float | None:
        # AVI stores only the order of decoding, and FFmpeg's guesses from it come out shuffled.
        stamp = frame.dts if self._container.format.name == "avi" else frame.pts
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


class _Orientation(NamedTuple):
    transpose: bool = False
    flip: int | None = None  # as OpenCV takes it


def _orientation_of(frame: av.VideoFrame) -> _Orientation:
    """Reads the display matrix, which may mirror the image as well as rotate it."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return _Orientation()
    a, b, _, c, d, *_ = np.frombuffer(bytes(matrix), np.int32).tolist()
    transpose = abs(b) > abs(a)
    flip_x, flip_y = (c < 0, b < 0) if transpose else (a < 0, d < 0)
    return _Orientation(
        transpose, -1 if flip_x and flip_y else 1 if flip_x else 0 if flip_y else None
    )
