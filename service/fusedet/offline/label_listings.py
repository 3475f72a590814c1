"""`fusedet detect`'s formats for a classifier, with a row for each of an image's best classes."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fusedet.offline.failures import printable
from fusedet.offline.listing_output import Framing
from fusedet.offline.listings import Csv, JsonLines, Table
from fusedet.offline.sources import Item
from fusedet.tasks.classification import CLASSIFY, to_json


class LabelTable(Table):
    route = CLASSIFY
    _row = re.compile(r".*? [01]\.\d{3}  (.+?)(?:, frame (\d+) at \S+ s)?\n")

    def __init__(self, names: Sequence[str], output: Path | None) -> None:
        super().__init__(names, output)
        self._framing = Framing(f"{'Class':{self._width}} Confidence  File\n".encode())

    def finish(self, item: Item, found: Any) -> bytes:
        return "".join(
            f"{printable(name):{self._width}} {confidence:10.3f}  {self._place(item)}\n"
            for name, confidence in zip(found.names, found.confidences, strict=True)
        ).encode()


class LabelJsonLines(JsonLines):
    route, _to_json = CLASSIFY, staticmethod(to_json)


class LabelCsv(Csv):
    route = CLASSIFY
    _framing = Framing(b"file,frame,time,width,height,class,name,confidence\n")

    def finish(self, item: Item, found: Any) -> bytes:
        rows = zip(found.class_ids, found.names, found.confidences, strict=True)
        return self._lines(item, found.shape, rows)
