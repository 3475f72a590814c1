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

from fusedet.spec.model import MAX_MEGAPIXELS

_UNREADABLE = "It is not a video that can be read"
_USUAL_RATE = Fraction(25)  # for a file that gives none
_MAX_HELD_FRAMES = 64  # by a decoder's threads, and for reordering
_RESTART_SECONDS = 0.5  # Timestamps that go back further belong to a recording that was joined on.


class BadVideo(Exception):
    """Its message is for users."""


class Track(NamedTuple):
    """What a copy of a video needs to know."""

    origin: float  # the first frame's timestamp, in seconds
    rate: Fraction
    pixel_aspect: Fraction  # of the upright image


class Timing(NamedTuple):
    time: float  # in seconds, from the first frame
    duration: float
    track: Track


@contextmanager
def open_media(path: str) -> Iterator[InputContainer]:
    """FFmpeg gets this file and no protocol, so a playlist can open no address or other file."""
    with (
        open(os.path.abspath(path), "rb") as file,
        av.open(
            file, "r", container_options={"protocol_whitelist": "none"}, metadata_errors="replace"
        ) as container,
    ):
        yield container


class VideoReader:
    """Of the file's first video track. Raises BadVideo, for damage only after the last frame."""

    def __init__(self, path: str) -> None:
        if not os.path.isfile(path):
            raise BadVideo("There is no such file.")
        self._path, self._stack, self._converter = path, ExitStack(), VideoReformatter()
        self._turn = _Turn()
        self._faults = 0
        self._reached = 0.0  # the latest packet's end, in seconds

    def __enter__(self) -> "VideoReader":
        try:
            self._open()
        except BaseException:
            self._stack.close()
            raise
        stream = self._stream
        rate = stream.guessed_rate or stream.average_rate
        self._rate = rate if rate and rate < 1000 else _USUAL_RATE
        seconds = (self._container.duration or 0) / av.time_base
        self.estimated_frames = stream.frames or round(seconds * self._rate)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def frames(self) -> Iterator[tuple[av.VideoFrame, Timing]]:
        count, track = 0, None
        time = end = shift = 0.0
        for frame in self._decoded():
            stamp = self._stamp(frame)
            if track is None:
                self._turn = _turn_of(frame)
                aspect = self._stream.sample_aspect_ratio or Fraction(1)
                aspect = 1 / aspect if self._turn.transpose else aspect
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
            yield frame, Timing(round(time, 6), duration, track)
        self._check_whole(count)

    def upright_pixels(self, frame: av.VideoFrame) -> np.ndarray:
        try:
            pixels: np.ndarray = self._converter.reformat(frame, format="rgb24").to_ndarray()
        except av.FFmpegError as error:
            raise BadVideo(f"{_UNREADABLE}: its colours cannot be converted.") from error
        if self._turn.transpose:
            pixels = cv2.transpose(pixels)
        if self._turn.flip is not None:
            pixels = cv2.flip(pixels, self._turn.flip)
        return np.ascontiguousarray(pixels)

    def _open(self) -> None:
        try:
            self._container = self._stack.enter_context(open_media(self._path))
        except av.FFmpegError as error:
            raise BadVideo(f"{_UNREADABLE}.") from error
        except OSError as error:
            if error.errno == errno.EINVAL:  # FFmpeg sought before the start of an empty file.
                raise BadVideo(f"{_UNREADABLE}.") from error
            raise BadVideo(f"Cannot read it: {error.strerror}.") from error
        videos = self._container.streams.video
        tracks = [each for each in videos if not each.disposition & Disposition.attached_pic]
        if not tracks:
            raise BadVideo(f"{_UNREADABLE}: it has no video track.")
        self._stream = stream = tracks[0]
        if stream.codec_context is None:
            raise BadVideo(f"{_UNREADABLE}: FFmpeg has no decoder for it. Convert it to H.264.")
        if stream.width * stream.height > MAX_MEGAPIXELS * 10**6:
            raise BadVideo(f"Its frames are over {MAX_MEGAPIXELS} megapixels. Scale it down.")

    def _decoded(self) -> Iterator[av.VideoFrame]:
        """When several frames are decoded at once, a bad packet takes good frames with it. So at
        the first sign of one, this starts again with one at a time."""
        given = 0
        self._stream.thread_type = "AUTO"
        for frame in self._decode():
            if frame is None:
                break
            given += 1
            yield frame
        else:
            return
        self._stack.close()
        self._open()
        self._faults = 0
        for frame in self._decode():
            if frame is not None and (given := given - 1) < 0:
                yield frame

    def _decode(self) -> Iterator[av.VideoFrame | None]:
        """None where frames may be missing."""
        # A captured stream states no length, and may begin between key frames. That is no damage.
        has_begun = self._stated_seconds() > 0
        owed, last = 0, None
        stamps: deque[int | None] = deque(maxlen=_MAX_HELD_FRAMES)
        for packet in self._packets():
            if packet is not None and not packet.is_discard:
                owed += 1
                stamps.append(packet.pts)
            has_begun = has_begun or (packet is not None and packet.is_keyframe)
            try:
                frames = self._stream.decode(packet)
            except av.FFmpegError:
                self._faults += has_begun
                yield None
                continue
            for last in frames:
                owed -= 1
                self._faults += last.is_corrupt
                yield last
        if owed > 0 and last is not None and _ends_early(last, stamps):
            yield None  # PyAV raises no error while it empties the decoder.

    def _packets(self) -> Iterator[av.Packet | None]:
        """The track's, and then None, which empties the decoder."""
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
            self._faults += 1
        except IndexError:  # PyAV's, at the end of a file in which a track began late
            pass
        yield None

    def _stamp(self, frame: av.VideoFrame) -> float | None:
        # AVI stores only the order of decoding, and FFmpeg's guesses from it come out shuffled.
        stamp = frame.dts if self._container.format.name == "avi" else frame.pts
        return None if stamp is None else self._seconds(stamp)

    def _seconds(self, ticks: int | None) -> float:
        return float((ticks or 0) * (self._stream.time_base or 0))

    def _track_has_length(self) -> bool:
        return self._container.format.name.startswith(("mov", "avi"))

    def _stated_seconds(self) -> float:
        """0 where FFmpeg only estimates it. Counting frames fails: a trim keeps hidden ones."""
        name = self._container.format.name
        if self._track_has_length():
            return self._seconds(self._stream.frames if name == "avi" else self._stream.duration)
        if name.startswith(("matroska", "flv", "asf")):
            return (self._container.duration or 0) / av.time_base
        return 0

    def _check_whole(self, count: int) -> None:
        if not count:
            raise BadVideo(f"{_UNREADABLE}.")
        stated = self._stated_seconds()
        slack = min(stated / 10, 2) + 2 / self._rate  # The last frame's length may be unknown.
        if self._reached < stated - slack:
            raise BadVideo(
                f"It is damaged or cut short: it ends at {self._reached:.1f} of {stated:.1f} s. "
                f"{count:,} frames were read."
            )
        if self._faults:
            places = "1 place" if self._faults == 1 else f"{self._faults:,} places"
            raise BadVideo(f"It is damaged in {places}. {count:,} frames were read.")


def _ends_early(last: av.VideoFrame, stamps: Iterable[int | None]) -> bool:
    """Given the last packets' timestamps. Each field of an interlaced frame may be a packet."""
    if last.pts is None:
        return not last.interlaced_frame
    return sum(each > last.pts for each in stamps if each is not None) > last.interlaced_frame


class _Turn(NamedTuple):
    transpose: bool = False
    flip: int | None = None  # as OpenCV takes it


def _turn_of(frame: av.VideoFrame) -> _Turn:
    """From the display matrix, which may mirror the image as well as rotate it."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return _Turn()
    a, b, _, c, d, *_ = np.frombuffer(bytes(matrix), np.int32).tolist()
    transpose = abs(b) > abs(a)
    across, down = (c < 0, b < 0) if transpose else (a < 0, d < 0)
    return _Turn(transpose, -1 if across and down else 1 if across else 0 if down else None)
