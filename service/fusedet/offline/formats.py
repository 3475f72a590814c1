"""`fusedet detect`'s formats, by name."""

from typing import Any

from fusedet.offline.annotating import AnnotatedCopies
from fusedet.offline.folders import YoloText
from fusedet.offline.handlers import OutputFormat
from fusedet.offline.listings import CocoResults, Csv, JsonLines, Table
from fusedet.offline.tracks import MotText

FORMATS: dict[str, type[OutputFormat[Any]]] = {
    "table": Table,
    "jsonl": JsonLines,
    "csv": Csv,
    "coco": CocoResults,
    "mot": MotText,
    "yolo": YoloText,
    "annotated": AnnotatedCopies,
}
