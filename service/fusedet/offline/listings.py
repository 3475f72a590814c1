"""The formats of `fusedet detect` that are one stream: a table, JSON Lines and COCO results."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence

import orjson

from fusedet.library.detections import Detections
from fusedet.offline.running import shown
from fusedet.offline.sources import Item
from fusedet.vision.results import as_results

Results = Iterable[tuple[Item, Detections]]
_COCO_IDS = [n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


def table(results: Results, names: Sequence[str]) -> Iterator[bytes]:
    width = min(max(map(len, [*names, "Class"])), 24)
    yield f"{'Class':{width}} Confidence     x1     y1     x2     y2  File\n".encode()
    row = f"%-{width}s %10.3f %6.0f %6.0f %6.0f %6.0f  %s\n"  # quicker than an f-string
    for item, found in results:
        place = shown(item.source.path) + ("" if item.frame is None else f", frame {item.frame}")
        columns = found.names, found.confidences.tolist(), found.boxes.tolist()
        lines = [
            row % (shown(name), confidence, *box, place)
            for name, confidence, box in zip(*columns, strict=True)
        ]
        yield ("".join(lines) or f"{'(nothing)':{width + 39}}  {place}\n").encode()


def json_lines(results: Results, _names: Sequence[str]) -> Iterator[bytes]:
    for item, found in results:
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
        yield orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE)


def coco(results: Results, names: Sequence[str]) -> Iterator[bytes]:
    """A model of COCO's 80 classes gets COCO's own category ids."""
    is_coco = len(names) == 80 and (names[0], names[-1]) == ("person", "toothbrush")
    categories, before = _COCO_IDS if is_coco else range(len(names)), b"[\n"
    for item, found in results:
        name = _as_text(os.path.splitext(item.source.name)[0])
        name += "" if item.frame is None else f"_{item.frame:06}"
        image_id = int(name) if name.isascii() and name.isdigit() and len(name) < 19 else name
        entries = coco_results(found, image_id, categories.__getitem__)
        if lines := b",\n".join(map(orjson.dumps, entries)):
            yield before + lines
            before = b",\n"
    yield b"\n]\n" if before == b",\n" else b"[]\n"


def coco_results(
    found: Detections, image_id: int | str, category_of: Callable[[int], int | None]
) -> Iterator[dict[str, object]]:
    columns = found.class_ids.tolist(), found.confidences.tolist(), found.boxes.tolist()
    for class_id, confidence, (x1, y1, x2, y2) in zip(*columns, strict=True):
        if (category := category_of(class_id)) is not None:
            box = [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)]
            yield {"image_id": image_id, "category_id": category, "bbox": box, "score": confidence}


def _as_text(path: str) -> str:
    """A file's name need not be UTF-8."""
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")


LISTINGS = {"table": table, "jsonl": json_lines, "coco": coco}
