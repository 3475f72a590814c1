"""Small videos of the kinds that cameras, recorders and editors save."""

import os
from contextlib import contextmanager
from fractions import Fraction

import av
import numpy as np

from tests.support.images import noise

RED = (200, 30, 30)


def picture(index, width=64, height=48):
    """Red at the top left. The grey at the bottom right tells the frames apart."""
    pixels = noise(width, height, index) // 4 + 96
    pixels[:16, :16], pixels[-16:, -16:] = RED, 8 * index % 256
    return pixels


def index_of(pixels):
    return round(pixels[-12:-4, -12:-4].mean() / 8)


@contextmanager
def _keeping_the_scheduler():
    """As root, SVT-AV1 makes its caller real-time, which would starve every other test."""
    policy, priority = os.sched_getscheduler(0), os.sched_getparam(0)
    try:
        yield
    finally:
        os.sched_setscheduler(0, policy, priority)


@_keeping_the_scheduler()
def write_video(
    path,
    codec="libx264",
    *,
    times=tuple(range(0, 1200, 40)),  # in milliseconds
    size=(64, 48),
    sound=None,  # a codec, and the seconds at which its tone begins and ends
    second_track=False,
    kind=None,
    options=None,
    muxing=None,
    **settings,
):
    with av.open(str(path), "w", kind, container_options=muxing or {}) as file:
        sizes = [size, (128, 96)] if second_track else [size]
        tracks = [file.add_stream(codec, 25, dict(options or {})) for _ in sizes]
        for track, (width, height) in zip(tracks, sizes, strict=True):
            track.width, track.height = width, height
            if any(time % 40 for time in times):
                track.codec_context.time_base = Fraction(1, 1000)
            for name, value in settings.items():
                setattr(track.codec_context, name, value)
        audio = sound and file.add_stream(sound[0], 48000, layout="mono")
        for track in tracks:
            for index, time in enumerate(times):
                frame = av.VideoFrame.from_ndarray(picture(index, track.width, track.height))
                frame.pts, frame.time_base = time, Fraction(1, 1000)
                file.mux(track.encode(frame))
            file.mux(track.encode(None))
        if audio:
            samples = np.arange(round(sound[1] * 48000), round(sound[2] * 48000))
            tone = np.sin(samples * 2 * np.pi * 440 / 48000, dtype=np.float32)[None] / 2
            for at in range(0, len(samples), 960):
                frame = av.AudioFrame.from_ndarray(tone[:, at : at + 960], "fltp", "mono")
                frame.sample_rate, frame.time_base = 48000, Fraction(1, 48000)
                frame.pts = int(samples[at])
                file.mux(audio.encode(frame))
            file.mux(audio.encode(None))
    return path


def packets_of(path):
    """The position and size of each of the picture's packets."""
    with av.open(str(path)) as file:
        return [(each.pos, each.size) for each in file.demux(video=0) if each.size]


def spoil_packet(path, index):
    position, size = packets_of(path)[index]
    with path.open("r+b") as file:
        file.seek(position)
        file.write(b"\xff" * size)


def set_matrix(path, a, b, c, d):
    """In an MP4's track header, as a phone says how it was held."""
    data = bytearray(path.read_bytes())
    at = data.index(b"tkhd") + 44
    matrix = np.array([a, b, 0, c, d, 0, 0, 0, 1 << 14], np.int64) << 16
    data[at : at + 36] = matrix.astype(">i4").tobytes()
    path.write_bytes(data)
