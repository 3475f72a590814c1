"""The files and video frames that `fusedet detect` and `fusedet eval` are pointed at."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

IMAGE_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".mpo",
    ".png",
    ".webp",
    ".bmp",
    ".tif",
    ".tiff",
    ".gif",
    ".avif",
    ".heic",
    ".heif",
)
VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".wmv")
Report = Callable[[str, str], None]  # a path, and what is wrong with it


class Source(NamedTuple):
    path: str
    name: str  # its path inside the folder that was named

    @property
    def is_video(self) -> bool:
        return self.path.lower().endswith(VIDEO_SUFFIXES)


class Item(NamedTuple):
    """An image file, or one frame of a video."""

    source: Source
    frame: int | None = None
    pixels: np.ndarray | None = None
    frame_rate: float = 0
    output: str = ""  # the file that is written for it alone


def find_sources(paths: Sequence[str], report: Report) -> list[Source]:
    """In a folder, only what is named like an image or video and is not hidden."""
    sources = []
    for path in paths:
        if not os.path.isdir(path):
            sources.append(Source(path, os.path.basename(path)))
        elif found := list(_walk(path, "", report, set())):
            sources += found
        else:
            report(path, "It has no images or videos.")
    return sources


def _walk(folder: str, inside: str, report: Report, seen: set[str]) -> Iterator[Source]:
    if (real := os.path.realpath(folder)) in seen:  # Links may lead in a circle.
        return
    seen.add(real)
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        report(folder, f"Cannot list it: {error.strerror}.")
        return
    for entry in entries:
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            yield from _walk(entry.path, f"{inside}{entry.name}/", report, seen)
        elif entry.name.lower().endswith(IMAGE_SUFFIXES + VIDEO_SUFFIXES):
            yield Source(entry.path, inside + entry.name)


def items_of(
    sources: Sequence[Source], report: Report, add_work: Callable[[int], None]
) -> Iterator[Item]:
    """`add_work` learns of the frames beyond a video's first."""
    for source in sources:
        if source.is_video:
            yield from _frames(source, report, add_work)
        else:
            yield Item(source)


def _frames(source: Source, report: Report, add_work: Callable[[int], None]) -> Iterator[Item]:
    if not os.path.isfile(source.path):  # FFmpeg would take an address.
        report(source.path, "There is no such file.")
        return
    video, count = cv2.VideoCapture(os.fsencode(os.path.abspath(source.path)), cv2.CAP_FFMPEG), 0  # type: ignore[call-overload]
    declared, rate = int(video.get(cv2.CAP_PROP_FRAME_COUNT)), video.get(cv2.CAP_PROP_FPS)
    add_work(max(declared, 1) - 1)
    try:
        while (frame := video.read())[0]:
            yield Item(source, count, cv2.cvtColor(frame[1], cv2.COLOR_BGR2RGB), rate)
            count += 1
    finally:
        video.release()
    if not count:
        report(source.path, "It is not a video that can be read.")
    elif count < 0.9 * declared - 2:  # Some formats only estimate the number.
        report(source.path, f"It is damaged or cut short: {count} of {declared} frames were read.")
