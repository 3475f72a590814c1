"""Finds the files and video frames that `fusedet detect` and `fusedet eval` read."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fusedet.core.errors import BadVideo
from fusedet.vision.frames import GpuFrame

if TYPE_CHECKING:
    from fusedet.offline.video_reader import FrameTiming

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
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".f4v", ".flv", ".mkv", ".webm", ".ogv"),
    *(".avi", ".divx", ".wmv", ".asf", ".mxf", ".dv", ".dav"),
    *(".mpg", ".mpeg", ".m2v", ".vob", ".ts", ".mts", ".m2ts", ".m2t"),
    *(".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg", ".y4m"),
)
OUTPUT_MARKER = ".fusedet-output"  # in a folder of annotated copies that lies among the inputs
Report = Callable[[str, str], None]  # a path, and what is wrong with it


class Source(NamedTuple):
    path: str
    name: str  # its path inside the folder that was named
    first_frame: int = 0  # An earlier run has processed the frames before this one.

    @property
    def is_video(self) -> bool:
        return self.path.lower().endswith(VIDEO_SUFFIXES)


class Item(NamedTuple):
    """An image file, or one frame of a video."""

    source: Source
    frame: int | None = None
    pixels: np.ndarray | GpuFrame | None = None
    timing: "FrameTiming | None" = None
    output: str = ""  # its output file, in formats that write one for each item


@dataclass
class Search:
    """The settings of a folder search, and a record of what it visited and skipped."""

    suffixes: tuple[str, ...] = IMAGE_SUFFIXES + VIDEO_SUFFIXES
    skips_outputs: bool = True
    folders: set[str] = field(default_factory=set)  # real paths
    passed_over: Counter[str] = field(default_factory=Counter)  # by suffix, or "hidden"
    earlier_outputs: list[str] = field(default_factory=list)


def find_sources(
    paths: Sequence[str], report: Report, search: Search | None = None
) -> list[Source]:
    """Expands folders into the images and videos in them, going by suffix. Skips hidden files."""
    sources, search = [], search or Search()
    for path in paths:
        if not os.path.isdir(path):
            sources.append(Source(path, os.path.basename(path)))
        elif found := list(_walk(path, "", report, set(), search)):
            sources += found
        else:
            report(path, "It has no images or videos.")
    return sources


def _walk(
    folder: str, prefix: str, report: Report, seen: set[str], search: Search
) -> Iterator[Source]:
    if (real := os.path.realpath(folder)) in seen:  # Symbolic links may form a cycle.
        return
    seen.add(real)
    search.folders.add(real)
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        report(folder, f"Cannot list it: {error.strerror}.")
        return
    for entry in entries:
        name = entry.name
        if name.startswith("."):
            if name != OUTPUT_MARKER and not os.path.isdir(entry.path):
                search.passed_over["hidden"] += 1
        elif entry.is_dir():
            if search.skips_outputs and os.path.exists(os.path.join(entry.path, OUTPUT_MARKER)):
                search.earlier_outputs.append(entry.path)
            else:
                yield from _walk(entry.path, f"{prefix}{name}/", report, seen, search)
        elif name.lower().endswith(search.suffixes):
            yield Source(entry.path, prefix + name)
        else:
            search.passed_over[os.path.splitext(name)[1].lower() or "with no suffix"] += 1


def iter_items(
    sources: Sequence[Source], report: Report, add_work: Callable[[int], None], on_gpu: bool = False
) -> Iterator[Item]:
    """Yields each image, and each frame of each video.

    `add_work` adjusts a progress total that starts at one per source: it is called with a video's
    extra frames, and with -1 for each skipped frame. `on_gpu` is as for `VideoReader`.
    """
    for source in sources:
        if source.is_video:
            yield from _frames(source, report, add_work, on_gpu)
        else:
            yield Item(source)


def _frames(
    source: Source, report: Report, add_work: Callable[[int], None], on_gpu: bool
) -> Iterator[Item]:
    from fusedet.offline.video_reader import VideoReader  # PyAV is slow to load.

    try:
        with VideoReader(source.path, on_gpu) as video:
            add_work(max(video.estimated_frames, 1) - 1)
            for number, (frame, timing) in enumerate(video.frames()):
                if number < source.first_frame:
                    add_work(-1)
                else:
                    yield Item(source, number, video.upright(frame), timing)
    except BadVideo as error:
        report(source.path, str(error))
