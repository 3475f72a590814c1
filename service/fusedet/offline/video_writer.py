"""Writes frames as an MP4 that browsers play, with the timing and sound of their source."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from fractions import Fraction

import av
import numpy as np
from av.container import InputContainer, OutputContainer
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from fusedet.offline.video_reader import Timing, open_media

_log = logging.getLogger(__name__)
_TICKS = 60_000  # a second; MPEG-4 allows no more than 65,535
_ENCODERS = {  # best first
    "libx264": {"preset": "veryfast", "crf": "20"},
    "libopenh264": {"b": "8M"},
    "mpeg4": {"qmin": "2", "qmax": "4"},
}
_BT601 = 6  # as a file names the colour space; the converter numbers them otherwise
_SAMPLE_RATE = 48_000
_SOUND_GAP = _SAMPLE_RATE // 20  # A shorter one is only the rounding of timestamps.


class VideoWriter:
    """Nothing is complete until `finish`. Failures are PyAV's errors."""

    def __init__(self, path: str, source: str, first: np.ndarray, timing: Timing) -> None:
        self._durations: dict[int | None, int] = {}  # of the frames that the encoder holds
        self._converter, self._last = VideoReformatter(), -1
        with ExitStack() as stack:
            self._file = av.open(
                os.path.abspath(path), "w", "mp4", container_options={"movflags": "+faststart"}
            )
            stack.callback(self._close_quietly)
            self._video = _add_video(self._file, _with_even_sides(first), timing)
            self._sounds = _add_sounds(self._file, source, timing.track.origin, stack)
            self._stack = stack.pop_all()

    def write(self, pixels: np.ndarray, timing: Timing) -> None:
        video = self._video
        frame = av.VideoFrame.from_ndarray(_with_even_sides(pixels), "rgb24")
        frame = self._converter.reformat(
            frame,
            video.width,
            video.height,
            "yuv420p",
            dst_colorspace=Colorspace.ITU601,
            dst_color_range=ColorRange.MPEG,
        )
        frame.pts = self._last = max(round(timing.time * _TICKS), self._last + 1)
        frame.time_base = Fraction(1, _TICKS)
        self._durations[frame.pts] = max(round(timing.duration * _TICKS), 1)
        self._encode(frame)
        for sound in self._sounds:
            self._file.mux(sound.until(timing.time + timing.duration))

    def finish(self) -> None:
        self._encode(None)
        for sound in self._sounds:
            self._file.mux(sound.stream.encode(None))
        self._file.close()

    def close(self) -> None:
        self._stack.close()

    def _close_quietly(self) -> None:
        with suppress(av.FFmpegError):  # The first failure is the one to report.
            self._file.close()

    def _encode(self, frame: av.VideoFrame | None) -> None:
        for packet in self._video.encode(frame):
            packet.duration = self._durations.pop(packet.pts, 0)
            self._file.mux(packet)


def _add_video(file: OutputContainer, first: np.ndarray, timing: Timing) -> av.VideoStream:
    encoder = next(name for name in _ENCODERS if name in av.codecs_available)
    if encoder == "mpeg4":
        _log.warning("This FFmpeg has no H.264 encoder, so browsers will not play the copy.")
    stream = file.add_stream(encoder, timing.track.rate, dict(_ENCODERS[encoder]))
    assert isinstance(stream, av.VideoStream)
    context = stream.codec_context
    context.height, context.width = first.shape[:2]
    context.time_base = stream.time_base = Fraction(1, _TICKS)
    context.sample_aspect_ratio = timing.track.pixel_aspect
    context.colorspace, context.color_range = _BT601, ColorRange.MPEG
    context.max_b_frames = 0  # With them, an MP4 of a varying rate states a wrong length.
    context.thread_type = "AUTO"
    return stream


def _with_even_sides(pixels: np.ndarray) -> np.ndarray:
    """4:2:0, which is all that every browser plays, has no odd sizes."""
    rows, columns = pixels.shape[0] % 2, pixels.shape[1] % 2
    return np.pad(pixels, ((0, rows), (0, columns), (0, 0)), "edge") if rows or columns else pixels


def _add_sounds(
    file: OutputContainer, source: str, origin: float, stack: ExitStack
) -> list["_Sound"]:
    """Each track reads the source for itself, so that none has to be held in memory."""
    with open_media(source) as container:
        count = len(container.streams.audio)
    sounds = []
    for index in range(count):
        container = stack.enter_context(open_media(source))
        track = container.streams.audio[index]
        if track.codec_context is None:
            _log.warning("Sound track %d of %s cannot be decoded for its copy.", index + 1, source)
        else:
            sounds.append(_Sound(file, container, track, origin))
    return sounds


class _Sound:
    """One track, as AAC in mono or stereo: browsers play few of the codecs that cameras use."""

    def __init__(
        self, file: OutputContainer, source: InputContainer, track: av.AudioStream, origin: float
    ) -> None:
        self._layout = "mono" if track.codec_context.layout.nb_channels == 1 else "stereo"
        self.stream = file.add_stream("aac", _SAMPLE_RATE, layout=self._layout)
        if track.language:
            self.stream.metadata["language"] = track.language
        self._frames = self._placed(_decoded(source, track), origin)
        self._next = next(self._frames, None)

    def until(self, seconds: float) -> list[av.Packet]:
        packets = []
        end = seconds * _SAMPLE_RATE
        while (frame := self._next) and (frame.pts or 0) + frame.samples / 2 <= end:
            packets += self.stream.encode(frame)
            self._next = next(self._frames, None)
        return packets

    def _placed(self, frames: Iterator[av.AudioFrame], origin: float) -> Iterator[av.AudioFrame]:
        """Resampled, and on the copy's clock."""
        kind, resampler, position = None, av.AudioResampler(), 0
        for frame in frames:
            time = None if frame.pts is None else frame.time
            start = position if time is None else round((time - origin) * _SAMPLE_RATE)
            if start < 0 and not position:
                continue  # It comes before the first image.
            if start > position + (_SOUND_GAP if position else 0):
                position = start
            if kind != (kind := (frame.format.name, frame.layout.name, frame.sample_rate)):
                resampler = av.AudioResampler("fltp", self._layout, _SAMPLE_RATE, 1024)
            frame.pts = None
            for each in resampler.resample(frame):
                each.pts, each.time_base = position, Fraction(1, _SAMPLE_RATE)
                position += each.samples
                yield each


def _decoded(source: InputContainer, track: av.AudioStream) -> Iterator[av.AudioFrame]:
    """A bad packet leaves a gap. Reading the images reports a file that is cut short."""
    with suppress(av.FFmpegError, IndexError):
        for packet in source.demux(track):
            with suppress(av.FFmpegError):
                yield from track.decode(packet)
