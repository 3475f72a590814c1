"""The output formats of `fusedet detect` that write one file per input, such as YOLO text."""

import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from fusedet.offline.handlers import Finished, OutputFormat
from fusedet.offline.outputs import write_all
from fusedet.offline.sources import Item, Source
from fusedet.repository.files import writing_to
from fusedet.tasks.detections import MIN_VISIBLE, Detections, polygon_of


class FolderFormat(OutputFormat[Finished]):
    _output: Path

    def __init__(self, names: Sequence[str], output: Path) -> None:
        super().__init__(names, output)
        self._taken: set[str] = set()

    def name_output(self, item: Item) -> Item:
        return item._replace(output=self._output_for(item))

    def resume(self, sources: list[Source]) -> list[Source]:
        """Names every output as the first run did, and skips the inputs whose output exists."""
        done: set[str] = set()

        def exists(item: Item) -> bool:
            if found := os.path.isfile(output := self._output_for(item)):
                done.add(output)
            return found

        remaining = [rest for source in sources if (rest := self._rest_of(source, exists))]
        self._taken = done  # The remaining inputs will be given the same names again.
        return remaining

    def _rest_of(self, source: Source, exists: Callable[[Item], bool]) -> Source | None:
        """The part of a source that has no output yet, or None if it is finished."""
        return None if exists(Item(source)) else source

    def _output_for(self, item: Item) -> str:
        raise NotImplementedError

    def _claim(self, item: Item, ending: str) -> str:
        """Reserves an output path named after the input. A name that is taken gets a number."""
        stem = os.path.join(self._output, os.path.splitext(item.source.name)[0])
        name, number = stem + ending, 1
        while name in self._taken:
            name = f"{stem}-{(number := number + 1)}{ending}"
        self._taken.add(name)
        return name


class YoloText(FolderFormat[None]):
    """YOLO's training labels: a line for each object, with its class and then its shape."""

    suffixes = (".txt",)

    def _output_for(self, item: Item) -> str:
        return self._claim(item, ".txt" if item.frame is None else f"_{item.frame:06}.txt")

    def _rest_of(self, source: Source, exists: Callable[[Item], bool]) -> Source | None:
        if not source.is_video:
            return super()._rest_of(source, exists)
        missing = next(frame for frame in itertools.count() if not exists(Item(source, frame)))
        return source._replace(first_frame=missing)

    def finish(self, item: Item, found: Detections) -> None:
        ids = [""] * len(found) if found.track_ids is None else map(" {}".format, found.track_ids)
        lines = (
            f"{class_id} {_yolo_shape(found, at, box)}{track_id}\n"
            for at, ((class_id, _, _, box), track_id) in enumerate(zip(found, ids, strict=True))
        )
        write_file(item.output, "".join(lines).encode())

    def write(self, results: Iterable[tuple[Item, None]]) -> None:
        with writing_to(self._output):
            for _ in results:  # `finish` has already written the files.
                pass


def _yolo_shape(found: Detections, at: int, box: tuple[float, ...]) -> str:
    """A polygon, or else a centre, a size and any keypoints. All are fractions of the image."""
    (height, width), (x1, y1, x2, y2) = found.shape, box
    if (polygon := polygon_of(found, at)) is not None:
        # Ultralytics rejects a label that leaves the image, as an oriented box's corner may.
        return " ".join(map("{:.6f}".format, (polygon / (width, height)).clip(0, 1).ravel()))
    text = (
        f"{(x1 + x2) / 2 / width:.6f} {(y1 + y2) / 2 / height:.6f} "
        f"{(x2 - x1) / width:.6f} {(y2 - y1) / height:.6f}"
    )
    for x, y, *visible in () if found.keypoints is None else found.keypoints[at].tolist():
        flag = "" if not visible else " 2" if visible[0] >= MIN_VISIBLE else " 0"
        text += f" {x / width:.6f} {y / height:.6f}{flag}"
    return text


def write_file(path: str, content: bytes) -> None:
    """Leaves no partial file on an error, since --resume treats an existing file as finished."""
    try:
        _write(path, content)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        _write(path, content)


def _write(path: str, content: bytes) -> None:
    with open(path, "wb", buffering=0) as file:
        try:
            write_all(file, content)
        except OSError:
            if os.path.isfile(path):
                os.unlink(path)
            raise
