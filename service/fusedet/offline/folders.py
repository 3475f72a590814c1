"""The formats of `fusedet detect` that are a file for each input, and YOLO text as one of them."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from fusedet.library.detections import Detections
from fusedet.offline.sources import Item
from fusedet.offline.task import Finished, Format
from fusedet.repository.files import writing_to


class FolderFormat(Format[Finished]):
    _output: Path

    def __init__(self, names: Sequence[str], output: Path) -> None:
        super().__init__(names, output)
        self._taken: set[str] = set()

    def _claim(self, item: Item, ending: str) -> str:
        """Mirrors the inputs' names. Where two would meet, the second gets a number."""
        stem = os.path.join(self._output, os.path.splitext(item.source.name)[0])
        name, number = stem + ending, 1
        while name in self._taken:
            name = f"{stem}-{(number := number + 1)}{ending}"
        self._taken.add(name)
        return name


class YoloText(FolderFormat[None]):
    """Lines of class, centre and size, as shares of the picture: the form that training reads."""

    def placed(self, item: Item) -> Item:
        ending = ".txt" if item.frame is None else f"_{item.frame:06}.txt"
        return item._replace(output=self._claim(item, ending))

    def finish(self, item: Item, found: Detections) -> None:
        height, width = found.shape
        lines = (
            f"{class_id} {(x1 + x2) / 2 / width:.6f} {(y1 + y2) / 2 / height:.6f} "
            f"{(x2 - x1) / width:.6f} {(y2 - y1) / height:.6f}\n"
            for class_id, _, _, (x1, y1, x2, y2) in found
        )
        write_file(item.output, "".join(lines).encode())

    def write(self, results: Iterable[tuple[Item, None]]) -> None:
        with writing_to(self._output):
            for _ in results:  # `finish` has written each.
                pass


def write_file(path: str, content: bytes) -> None:
    try:
        Path(path).write_bytes(content)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        Path(path).write_bytes(content)
