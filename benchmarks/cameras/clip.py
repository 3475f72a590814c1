"""The video that the cameras send: a slow pan over photos, coded as a camera would."""

import itertools
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

RATE, _SECONDS, _PIXELS_A_FRAME = 30, 6, 4
_BITS_A_PIXEL = 2  # each second: about 4 Mbit/s at 1080p


def write_clip(photos: Path, height: int, path: Path) -> Path:
    """H.264 with a key frame every second, and no B-frames. An existing file is kept."""
    if path.exists():
        return path
    width, side, frames = height * 16 // 9, height // 2, RATE * _SECONDS
    columns = -(-(width + frames * _PIXELS_A_FRAME) // side)
    files = itertools.cycle(sorted(photos.glob("*.jpg")))
    tiles = (cv2.resize(cv2.imread(str(each)), (side, side)) for each in files)
    wall = np.vstack([np.hstack(list(itertools.islice(tiles, columns))) for _ in range(2)])
    options = {"g": str(RATE), "bf": "0", "sc_threshold": "0", "preset": "veryfast"}
    with av.open(str(partial := path.with_suffix(".partial")), "w", "mp4") as file:
        track = file.add_stream("libx264", RATE, options, width=width, height=height)
        track.bit_rate = _BITS_A_PIXEL * width * height
        for left in range(0, frames * _PIXELS_A_FRAME, _PIXELS_A_FRAME):
            pixels = np.ascontiguousarray(wall[:, left : left + width])
            file.mux(track.encode(av.VideoFrame.from_ndarray(pixels, "bgr24")))
        file.mux(track.encode(None))
    return partial.rename(path)


def looped(clip: Path, output: av.container.OutputContainer) -> Iterator[av.Packet]:
    """The clip's packets without end, for a new track of `output`."""
    with av.open(str(clip)) as file:
        track = output.add_stream_from_template(file.streams.video[0])
        coded = [(bytes(each), each.is_keyframe) for each in file.demux() if each.size]
    for number, (data, is_keyframe) in enumerate(itertools.cycle(coded)):
        packet = av.Packet(data)
        packet.stream, packet.is_keyframe = track, is_keyframe
        packet.time_base, packet.pts, packet.dts = Fraction(1, RATE), number, number
        packet.duration = 1
        yield packet


def write_looped(clip: Path, frames: int, path: Path) -> Path:
    with av.open(str(path), "w") as file:
        for packet in itertools.islice(looped(clip, file), frames):
            file.mux(packet)
    return path
