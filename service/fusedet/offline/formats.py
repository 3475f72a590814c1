"""`fusedet detect`'s formats, by name."""

from typing import TYPE_CHECKING, Any

from fusedet.core.errors import FusedetError
from fusedet.offline.annotating import AnnotatedCopies
from fusedet.offline.folders import YoloText
from fusedet.offline.handlers import OutputFormat
from fusedet.offline.label_listings import LabelCsv, LabelJsonLines, LabelTable
from fusedet.offline.listings import CocoResults, Csv, JsonLines, Table
from fusedet.offline.tracks import MotText

if TYPE_CHECKING:
    from fusedet.tasks.base import Task

FORMATS: dict[str, type[OutputFormat[Any]]] = {
    "table": Table,
    "jsonl": JsonLines,
    "csv": Csv,
    "coco": CocoResults,
    "mot": MotText,
    "yolo": YoloText,
    "annotated": AnnotatedCopies,
}
_FOR_CLASSIFIERS: dict[str, type[OutputFormat[Any]]] = {
    "table": LabelTable,
    "jsonl": LabelJsonLines,
    "csv": LabelCsv,
}


def format_for(task: type["Task"], kind: str, is_tracked: bool) -> type[OutputFormat[Any]]:
    if task.finds_boxes:
        return FORMATS[kind]
    if is_tracked or kind not in _FOR_CLASSIFIERS:
        raise FusedetError(
            "The model is a classifier, which gives no boxes. Use --format table, jsonl or csv, "
            "with no --track."
        )
    return _FOR_CLASSIFIERS[kind]
