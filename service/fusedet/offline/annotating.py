"""Writes copies of images and videos with their results drawn on them."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import cast

import numpy as np

from fusedet.core.errors import FusedetError, Refusal, or_refusal
from fusedet.offline.folders import FolderFormat, write_file
from fusedet.offline.sources import IMAGE_SUFFIXES, VIDEO_SUFFIXES, Item, Source
from fusedet.repository.files import writing_to
from fusedet.sdk.base import BaseDetector
from fusedet.sdk.images import load_image
from fusedet.tasks.annotation import annotate
from fusedet.tasks.detections import Detections
from fusedet.vision.decoding import decode_file
from fusedet.vision.drawing import encode_image
from fusedet.vision.frames import pixels_of

_Result = tuple[Item, np.ndarray | None]


class AnnotatedCopies(FolderFormat[np.ndarray | None]):
    """`finish` writes images itself, but returns video frames, which `write` encodes in order."""

    draws = True
    suffixes = IMAGE_SUFFIXES + VIDEO_SUFFIXES  # The output folder may hold no input of any type.

    def __init__(self, names: Sequence[str], output: Path) -> None:
        super().__init__(names, output)
        self._videos: dict[tuple[Source, str], str] = {}

    def plan(self, sources: list[Source]) -> None:
        """Names all videos first, so that no name depends on which videos can be read."""
        videos = [source for source in sources if source.is_video]
        for ending in ".mp4", ".incomplete.mp4":
            for source in videos:
                self._video_name(source, ending)

    def finish(self, item: Item, found: Detections) -> np.ndarray | None:
        if item.pixels is not None:
            return np.asarray(annotate(pixels_of(item.pixels), found))
        image = annotate(decode_file(_read(item)), found)
        is_png = item.output.endswith(".png")
        write_file(item.output, encode_image(image, "png" if is_png else "jpeg"))
        return None

    def finish_all(
        self, detector: BaseDetector, results: Sequence[tuple[Item, Detections | Refusal]]
    ) -> list[np.ndarray | Refusal | None]:
        """The GPU draws the JPEGs that it can."""
        drawings = {
            at: (file, found)
            for at, (item, found) in enumerate(results)
            if detector._draws()
            and item.output.endswith(".jpg")
            and not isinstance(found, Refusal)
            and isinstance(file := or_refusal(_read, item), bytes)
        }
        files = detector._draw_jpegs(list(drawings.values())) if drawings else []
        drawn = {at: file for at, file in zip(drawings, files, strict=True) if file}
        for at, file in drawn.items():
            write_file(results[at][0].output, file)
        others = [each for at, each in enumerate(results) if at not in drawn]
        finished = iter(super().finish_all(detector, others))
        return [None if at in drawn else next(finished) for at in range(len(results))]

    def write(self, results: Iterable[_Result]) -> None:
        with writing_to(self._output):
            for _, group in itertools.groupby(results, lambda each: id(each[0].source)):
                item, frame = next(group)
                if frame is not None:
                    self._write_video(item, frame, group)  # noqa: B031

    def _output_for(self, item: Item) -> str:
        if item.source.is_video:
            return self._video_name(item.source, ".mp4")
        return self._claim(item, ".png" if item.source.name.lower().endswith(".png") else ".jpg")

    def _video_name(self, source: Source, ending: str) -> str:
        if (source, ending) not in self._videos:
            self._videos[source, ending] = self._claim(Item(source), ending)
        return self._videos[source, ending]

    def _write_video(self, first: Item, frame: np.ndarray, rest: Iterator[_Result]) -> None:
        """Writes under a temporary name, since --resume treats an existing copy as finished."""
        path = self._video_name(first.source, ".incomplete.mp4")
        if os.path.exists(first.output) and not os.path.isfile(first.output):
            path = first.output  # such as a link to a device
        os.makedirs(os.path.dirname(path), exist_ok=True)
        try:
            ended_early = _encode(path, first, frame, rest)
        except BaseException:
            if os.path.isfile(path):  # It would not play.
                with suppress(OSError):
                    os.unlink(path)
            raise
        if ended_early:
            raise ended_early
        os.replace(path, first.output)


def _read(item: Item) -> bytes:
    return cast(bytes, load_image(item.source.path))


def _encode(
    path: str, first: Item, pixels: np.ndarray, rest: Iterator[_Result]
) -> BaseException | None:
    """Encodes a video, and returns any exception that ended its frames. The file still plays."""
    import av  # It is slow to load, and worker processes never need it.

    from fusedet.offline.video_writer import VideoWriter

    assert first.timing
    ended_early = None
    try:
        with closing(VideoWriter(path, first.source.path, pixels, first.timing)) as video:
            result: _Result | None = first, pixels
            while result:
                item, frame = result
                assert item.timing and frame is not None
                video.write(frame, item.timing)
                try:
                    result = next(rest, None)
                except (FusedetError, OSError, KeyboardInterrupt) as error:
                    result, ended_early = None, error
            video.finish()
    except OSError:
        raise  # for `writing_to` to explain
    except av.FFmpegError as error:
        raise FusedetError(
            f"FFmpeg cannot encode {first.output}: {error.strerror}. Choose another --format."
        ) from error
    return ended_early
