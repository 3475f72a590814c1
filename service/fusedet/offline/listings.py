"""The formats of `fusedet detect` that are one stream: a table, JSON Lines and COCO results."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import orjson

from fusedet.library.detections import Detections
from fusedet.offline.failures import shown
from fusedet.offline.sources import Item
from fusedet.offline.task import Format
from fusedet.repository.files import writing_atomically
from fusedet.repository.labels import COCO_IDS
from fusedet.vision.results import as_results


class _Listing(Format[bytes]):
    def write(self, results: Iterable[tuple[Item, bytes]]) -> None:
        pieces, output = self._framed(piece for _, piece in results), self._output
        if output is None:
            for piece in pieces:
                sys.stdout.write(piece.decode())  # As text, which the progress bar keeps clear of.
        elif output.exists() and not output.is_file():
            with output.open("wb") as file:
                file.writelines(pieces)
        else:
            with writing_atomically(output) as file:
                file.writelines(pieces)

    def _framed(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        return pieces


class Table(_Listing):
    def __init__(self, names: Sequence[str], output: Path | None) -> None:
        super().__init__(names, output)
        self._width = min(max(map(len, [*names, "Class"])), 24)

    def finish(self, item: Item, found: Detections) -> bytes:
        place = shown(item.source.path) + ("" if item.frame is None else f", frame {item.frame}")
        lines = [
            f"{shown(name):{self._width}} {confidence:10.3f} "
            f"{x1:6.0f} {y1:6.0f} {x2:6.0f} {y2:6.0f}  {place}\n"
            for _, name, confidence, (x1, y1, x2, y2) in found
        ]
        return ("".join(lines) or f"{'(nothing)':{self._width + 39}}  {place}\n").encode()

    def _framed(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        yield f"{'Class':{self._width}} Confidence     x1     y1     x2     y2  File\n".encode()
        yield from pieces


class JsonLines(_Listing):
    def finish(self, item: Item, found: Detections) -> bytes:
        line = {
            "file": _as_text(item.source.path),
            **({} if item.frame is None else {"frame": item.frame}),
            "shape": found.shape,
            "results": as_results(
                found.class_ids.tolist(),
                found.names,
                found.confidences.tolist(),
                found.boxes.tolist(),
            ),
        }
        return orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE)


class CocoResults(_Listing):
    """A model of COCO's 80 classes gets COCO's own category ids."""

    def __init__(self, names: Sequence[str], output: Path | None) -> None:
        super().__init__(names, output)
        is_coco = len(names) == 80 and (names[0], names[-1]) == ("person", "toothbrush")
        self._categories = COCO_IDS if is_coco else range(len(names))

    def finish(self, item: Item, found: Detections) -> bytes:
        name = _as_text(os.path.splitext(item.source.name)[0])
        name += "" if item.frame is None else f"_{item.frame:06}"
        image_id = int(name) if name.isascii() and name.isdigit() and len(name) < 19 else name
        entries = coco_results(found, image_id, self._categories.__getitem__)
        return b",\n".join(map(orjson.dumps, entries))

    def _framed(self, pieces: Iterator[bytes]) -> Iterator[bytes]:
        before = b"[\n"
        for piece in filter(None, pieces):
            yield before + piece
            before = b",\n"
        yield b"\n]\n" if before == b",\n" else b"[]\n"


def coco_results(
    found: Detections, image_id: int | str, category_of: Callable[[int], int | None]
) -> Iterator[dict[str, object]]:
    for class_id, _, confidence, (x1, y1, x2, y2) in found:
        if (category := category_of(class_id)) is not None:
            box = [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)]
            yield {"image_id": image_id, "category_id": category, "bbox": box, "score": confidence}


def _as_text(path: str) -> str:
    """A file's name need not be UTF-8."""
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")
