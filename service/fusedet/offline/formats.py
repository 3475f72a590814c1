"""`fusedet detect`'s formats, by name."""

from typing import Any

from fusedet.offline.annotating import AnnotatedCopies
from fusedet.offline.folders import YoloText
from fusedet.offline.handlers import Format
from fusedet.offline.listings import CocoResults, Csv, JsonLines, Table

FORMATS: dict[str, type[Format[Any]]] = {
    "table": Table,
    "jsonl": JsonLines,
    "csv": Csv,
    "coco": CocoResults,
    "yolo": YoloText,
    "annotated": AnnotatedCopies,
}
