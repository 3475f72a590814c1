"""The output formats of `fusedet detect` that write one stream: table, JSON Lines, CSV, COCO."""

import csv
import io
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import orjson

from fusedet.core.errors import FusedetError
from fusedet.offline.failures import as_text, printable
from fusedet.offline.handlers import OutputFormat
from fusedet.offline.image_ids import FRAME_ID, ImageId, ids_for_clashes, stem_id
from fusedet.offline.listing_output import Framing, write_listing
from fusedet.offline.resuming import Record, read_back
from fusedet.offline.sources import Item, Source
from fusedet.repository.labels import COCO_IDS
from fusedet.tasks.detections import Detections, polygon_of, to_json

_log = logging.getLogger(__name__)
_TABLE_ROW = re.compile(
    r"(?:\(nothing\) {35,}|.*? [01]\.\d{3}(?: +-?\d+){4}  )(.+?)(?:, frame (\d+)(?: at \S+ s)?)?\n"
)
_FORMULA = re.compile(r"\s*[-=+@]|[\t\r\n']")


class _Listing(OutputFormat[bytes]):
    _framing = Framing()
    _kept: int | None = None

    def write(self, results: Iterable[tuple[Item, bytes]]) -> None:
        write_listing((piece for _, piece in results), self._framing, self._output, self._kept)

    def resume(self, sources: list[Source]) -> list[Source]:
        assert self._output
        if not self._output.is_file() or not self._output.stat().st_size:
            return sources
        keys = list(map(self._key, sources))
        try:
            remaining, self._kept = read_back(
                self._output, self._framing, self._records, sources, keys
            )
        except OSError as error:
            raise FusedetError(
                f"Cannot read {self._output}: {error.strerror}. Choose another output."
            ) from error
        return remaining

    def _key(self, source: Source) -> str:
        """The key that `_records` yields for this source, whichever way its path was written."""
        return os.path.abspath(as_text(source.path))

    def _records(self, lines: Iterator[str]) -> Iterator[Record]:
        """Parses an earlier run's output, and yields the source key and frame of each row."""
        raise NotImplementedError


class Table(_Listing):
    _row = _TABLE_ROW

    def __init__(self, names: Sequence[str], output: Path | None) -> None:
        super().__init__(names, output)
        self._width = min(max(map(len, [*names, "Class"])), 24)
        head = f"{'Class':{self._width}} Confidence     x1     y1     x2     y2  File\n"
        self._framing = Framing(head.encode())

    def expect_track_ids(self) -> None:
        self._framing = Framing(b" Track " + self._framing.head)

    def finish(self, item: Item, found: Detections) -> bytes:
        place = self._place(item)
        lines = [
            f"{printable(name):{self._width}} {confidence:10.3f} "
            f"{x1:6.0f} {y1:6.0f} {x2:6.0f} {y2:6.0f}  {place}\n"
            for _, name, confidence, (x1, y1, x2, y2) in found
        ]
        lines = lines or [f"{'(nothing)':{self._width + 39}}  {place}\n"]
        if found.track_ids is not None:
            ids = found.track_ids.tolist() or [""]
            lines = [f"{each:6} {line}" for each, line in zip(ids, lines, strict=True)]
        return "".join(lines).encode()

    @staticmethod
    def _place(item: Item) -> str:
        frame = f", frame {item.frame} at {item.timing.time:.3f} s" if item.timing else ""
        return printable(item.source.path) + frame

    def _key(self, source: Source) -> str:
        return os.path.abspath(printable(source.path))

    def _records(self, lines: Iterator[str]) -> Iterator[Record]:
        for line in lines:
            if not (row := self._row.fullmatch(line)):
                raise ValueError(line)
            yield os.path.abspath(row[1]), int(row[2]) if row[2] else None


class JsonLines(_Listing):
    mask_forms = "outline", "rle"
    _to_json: Callable[[Any], object] = staticmethod(to_json)

    def finish(self, item: Item, found: Detections) -> bytes:
        line = {
            "file": as_text(item.source.path),
            **({"frame": item.frame, "time": item.timing.time} if item.timing else {}),
            "shape": found.shape,
            "results": self._to_json(found),
        }
        return orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE)

    def _records(self, lines: Iterator[str]) -> Iterator[Record]:
        for line in map(orjson.loads, lines):
            yield os.path.abspath(line["file"]), int(line["frame"]) if "frame" in line else None


class Csv(_Listing):
    """A row for each detection, or one with no class where nothing was found."""

    _framing = Framing(b"file,frame,time,width,height,class,name,confidence,x1,y1,x2,y2\n")

    def expect_track_ids(self) -> None:
        self._framing = Framing(self._framing.head.replace(b"\n", b",track_id\n"))

    def finish(self, item: Item, found: Detections) -> bytes:
        rows: list[tuple[object, ...]] = [
            (class_id, name, confidence, *box) for class_id, name, confidence, box in found
        ]
        rows = rows or [(None,) * 7]
        if found.track_ids is not None:
            ids = found.track_ids.tolist() or [None]
            rows = [(*row, each) for row, each in zip(rows, ids, strict=True)]
        return self._lines(item, found.shape, rows)

    @staticmethod
    def _lines(item: Item, shape: tuple[int, int], rows: Iterable[tuple[Any, ...]]) -> bytes:
        """Each row starts with a class's id and name."""
        time = item.timing.time if item.timing else None
        place = _escape_formula(as_text(item.source.path)), item.frame, time, *shape[::-1]
        text = io.StringIO()
        # Quotes also keep a name whole where a spreadsheet splits cells at semicolons.
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerows(
            (*place, id_, name and _escape_formula(name), *r) for id_, name, *r in rows
        )
        return text.getvalue().encode()

    def _records(self, lines: Iterator[str]) -> Iterator[Record]:
        for file, frame, *_ in csv.reader(lines, strict=True):
            yield os.path.abspath(file.removeprefix("'")), int(frame) if frame else None


def _escape_formula(text: str) -> str:
    """Prefixes ' to text that a spreadsheet would run as a formula.

    Text that already starts with ' gets another, so that the escaping can be undone.
    """
    return f"'{text}" if _FORMULA.match(text) else text


class CocoResults(_Listing):
    """COCO's results format. A model with COCO's 80 classes gets COCO's category ids."""

    _framing = Framing(b"[\n", b",\n", b"\n]\n")
    mask_forms = "rle", "outline"

    def __init__(self, names: Sequence[str], output: Path | None) -> None:
        super().__init__(names, output)
        is_coco = len(names) == 80 and (names[0], names[-1]) == ("person", "toothbrush")
        self._categories = COCO_IDS if is_coco else range(len(names))
        self._renamed: dict[str, str] = {}

    def plan(self, sources: list[Source]) -> None:
        self._renamed = ids_for_clashes(sources)
        if self._renamed:
            _log.warning(
                "Where a stem would give two files one image_id, the path is used: for %d, "
                "such as %s.",
                len(self._renamed),
                next(iter(self._renamed)),
            )

    def finish(self, item: Item, found: Detections) -> bytes:
        image_id, category_of = self._id(item.source), self._categories.__getitem__
        if item.timing:
            entries = coco_results(found, f"{image_id}_{item.frame:06}", category_of)
            time = item.timing.time
            return b",\n".join(orjson.dumps({**each, "time": time}) for each in entries)
        return b",\n".join(map(orjson.dumps, coco_results(found, image_id, category_of)))

    def _id(self, source: Source) -> ImageId:
        return self._renamed.get(source.path) or stem_id(source)

    def _key(self, source: Source) -> str:
        return f"{'video' if source.is_video else 'image'} {self._id(source)}"

    def _records(self, lines: Iterator[str]) -> Iterator[Record]:
        for entry in map(orjson.loads, lines):
            if "time" in entry and (found := FRAME_ID.fullmatch(entry["image_id"])):
                yield f"video {found[1]}", int(found[2])
            else:
                yield f"image {entry['image_id']}", None


def coco_results(
    found: Detections, image_id: int | str, category_of: Callable[[int], int | None]
) -> Iterator[dict[str, object]]:
    for at, (class_id, _, confidence, (x1, y1, x2, y2)) in enumerate(found):
        if (category := category_of(class_id)) is not None:
            box = [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)]
            entry: dict[str, object] = {"image_id": image_id, "category_id": category}
            entry |= {"bbox": box, "score": confidence}
            if (polygon := polygon_of(found, at)) is not None:
                entry["segmentation"] = [polygon.ravel().tolist()]
            if found.rles is not None:
                entry["segmentation"] = found.rles[at]
            if found.keypoints is not None:  # COCO wants three values for each.
                entry["keypoints"] = [v for p in found.keypoints[at].tolist() for v in [*p, 1][:3]]
            if found.track_ids is not None:
                entry["track_id"] = int(found.track_ids[at])
            yield entry
