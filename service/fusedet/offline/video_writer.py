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

from fusedet.offline.video_reader import FrameTiming, open_media

_log = logging.getLogger(__name__)
_TICKS = 60_000  # per second; MPEG-4 allows no more than 65,535
_ENCODERS = {  # best first
    "libx264": {"preset": "veryfast", "crf": "20"},
    "libopenh264": {"b": "8M"},
    "mpeg4": {"qmin": "2", "qmax": "4"},
}
_BT601 = 6  # the colour space's number in a file, which differs from the converter's
_SAMPLE_RATE = 48_000
_MIN_AUDIO_GAP = _SAMPLE_RATE // 20  # A shorter gap comes from rounded timestamps.


class VideoWriter:
    """Writes an MP4, which is complete only after `finish`. Raises PyAV's errors."""

    def __init__(self, path: str, source: str, first: np.ndarray, timing: FrameTiming) -> None:
        self._durations: dict[int | None, int] = {}  # of the frames that the encoder holds
        self._converter, self._last = VideoReformatter(), -1
        with ExitStack() as stack:
            self._file = av.open(
                os.path.abspath(path), "w", "mp4", container_options={"movflags": "+faststart"}
            )
            stack.callback(self._close_quietly)
            self._video = _add_video(self._file, _with_even_sides(first), timing)
            self._audio_tracks = _add_audio(self._file, source, timing.track.origin, stack)
            self._stack = stack.pop_all()

    def write(self, pixels: np.ndarray, timing: FrameTiming) -> None:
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
        for audio in self._audio_tracks:
            self._file.mux(audio.until(timing.time + timing.duration))

    def finish(self) -> None:
        self._encode(None)
        for audio in self._audio_tracks:
            self._file.mux(audio.stream.encode(None))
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


def _add_video(file: OutputContainer, first: np.ndarray, timing: FrameTiming) -> av.VideoStream:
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
    context.max_b_frames = 0  # They give a variable-rate MP4 a wrong duration.
    context.thread_type = "AUTO"
    return stream


def _with_even_sides(pixels: np.ndarray) -> np.ndarray:
    """Pads to even sides, which 4:2:0 needs. It is the only format that all browsers play."""
    rows, columns = pixels.shape[0] % 2, pixels.shape[1] % 2
    return np.pad(pixels, ((0, rows), (0, columns), (0, 0)), "edge") if rows or columns else pixels


def _add_audio(
    file: OutputContainer, source: str, origin: float, stack: ExitStack
) -> list["_AudioTrack"]:
    """Adds the source's audio tracks. Each reopens the source, so none is held in memory."""
    with open_media(source) as container:
        count = len(container.streams.audio)
    audio_tracks = []
    for index in range(count):
        container = stack.enter_context(open_media(source))
        track = container.streams.audio[index]
        if track.codec_context is None:
            _log.warning("Sound track %d of %s cannot be decoded for its copy.", index + 1, source)
        else:
            audio_tracks.append(_AudioTrack(file, container, track, origin))
    return audio_tracks


class _AudioTrack:
    """Transcodes one track to mono or stereo AAC, since browsers play few cameras' codecs."""

    def __init__(
        self, file: OutputContainer, source: InputContainer, track: av.AudioStream, origin: float
    ) -> None:
        self._layout = "mono" if track.codec_context.layout.nb_channels == 1 else "stereo"
        self.stream = file.add_stream("aac", _SAMPLE_RATE, layout=self._layout)
        if track.language:
            self.stream.metadata["language"] = track.language
        self._frames = self._resampled(_decoded(source, track), origin)
        self._next = next(self._frames, None)

    def until(self, seconds: float) -> list[av.Packet]:
        """Encodes the audio up to `seconds`, and returns its packets."""
        packets = []
        end = seconds * _SAMPLE_RATE
        while (frame := self._next) and (frame.pts or 0) + frame.samples / 2 <= end:
            packets += self.stream.encode(frame)
            self._next = next(self._frames, None)
        return packets

    def _resampled(self, frames: Iterator[av.AudioFrame], origin: float) -> Iterator[av.AudioFrame]:
        """Resamples the frames, and shifts their timestamps to the output's timeline."""
        setup, resampler, position = None, av.AudioResampler(), 0
        for frame in frames:
            time = None if frame.pts is None else frame.time
            start = position if time is None else round((time - origin) * _SAMPLE_RATE)
            if start < 0 and not position:
                continue  # It comes before the first video frame.
            if start > position + (_MIN_AUDIO_GAP if position else 0):
                position = start
            if setup != (setup := (frame.format.name, frame.layout.name, frame.sample_rate)):
                resampler = av.AudioResampler("fltp", self._layout, _SAMPLE_RATE, 1024)
            frame.pts = None
            for each in resampler.resample(frame):
                each.pts, each.time_base = position, Fraction(1, _SAMPLE_RATE)
                position += each.samples
                yield each


def _decoded(source: InputContainer, track: av.AudioStream) -> Iterator[av.AudioFrame]:
    """Decodes a track and skips bad packets. VideoReader reports a file that is cut short."""
    with suppress(av.FFmpegError, IndexError):
        for packet in source.demux(track):
            with suppress(av.FFmpegError):
                yield from track.decode(packet)
