"""Average precision as COCO defines it, and precision and recall at the best confidence.

Each image is matched as it arrives, and only 22 bytes are kept per box. COCO's own evaluators
hold every box as a dictionary until the end, which takes gigabytes.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from fusedet.evaluation.matching import (
    IGNORED,
    IOU_THRESHOLDS,
    confusions,
    match,
    overlaps,
)
from fusedet.tasks.detections import Detections

RECALLS = np.linspace(0, 1, 101)
_CONFIDENCES = np.arange(1000) / 1000
_FP, _TP, _NEITHER = range(3)  # false positive, true positive, or ignored
_BOX = np.dtype([("class_id", "i4"), ("confidence", "f8"), ("outcomes", "i1", len(IOU_THRESHOLDS))])


@dataclass(frozen=True)
class Score:
    objects: int
    map50: float
    map50_95: float
    precision: float
    recall: float
    confidence: float | None  # the threshold with the best F1; None if nothing was found


@dataclass(frozen=True)
class Scores:
    images: int
    overall: Score
    by_class: dict[int, Score]  # for each class that has objects
    curves: dict[int, np.ndarray]  # precision at RECALLS, for IoU 0.5
    confusion: Counter[tuple[int, int]]  # by labelled and predicted class
    confusion_conf: float


class Scorer:
    def __init__(self, conf: float, confusion_conf: float) -> None:
        """`conf` is the confidence threshold that the detector ran with."""
        self.images = 0
        self.objects: Counter[int] = Counter()
        self._confidences = np.append(conf, _CONFIDENCES[conf < _CONFIDENCES])
        self._confusion: Counter[tuple[int, int]] = Counter()
        self._confusion_conf = confusion_conf
        self._boxes = bytearray()

    def add(self, found: Detections, objects: np.ndarray, ious: np.ndarray | None = None) -> None:
        """Scores one image. `objects` must have the model's class ids, and boxes in pixels.

        `ious` compares something other than the boxes.
        """
        self.images += 1
        self.objects.update(objects["class_id"][~objects["is_ignored"]].tolist())
        of_boxes, ious = ious is None, overlaps(found, objects) if ious is None else ious
        matches = match(found, objects, ious, excuses_many=of_boxes)
        self._confusion.update(confusions(found, objects, ious, matches, self._confusion_conf))
        boxes = np.empty(len(found), _BOX)
        boxes["class_id"], boxes["confidence"] = found.class_ids, found.confidences
        boxes["outcomes"] = np.select([matches >= 0, matches == IGNORED], [_TP, _NEITHER], _FP)
        self._boxes += boxes.tobytes()

    def scores(self) -> Scores:
        """Computes the scores. At least one object must have been added."""
        boxes = np.frombuffer(self._boxes, _BOX)
        by_class, curves, sweeps = {}, {}, []
        for class_id, count in sorted(self.objects.items()):
            class_boxes = boxes[boxes["class_id"] == class_id]
            class_boxes = class_boxes[np.argsort(-class_boxes["confidence"], kind="stable")]
            precisions = np.array([_curve(each, count) for each in class_boxes["outcomes"].T])
            curves[class_id] = precisions[0]
            sweeps.append(_sweep(class_boxes, count, self._confidences))
            by_class[class_id] = self._score(
                count, precisions[0].mean(), precisions.mean(), sweeps[-1]
            )
        map50, map50_95 = np.mean([(each.map50, each.map50_95) for each in by_class.values()], 0)
        overall = self._score(self.objects.total(), map50, map50_95, np.mean(sweeps, 0))
        return Scores(self.images, overall, by_class, curves, self._confusion, self._confusion_conf)

    def _score(self, objects: int, map50: float, map50_95: float, sweep: np.ndarray) -> Score:
        precision, recall, f1 = sweep
        best = np.flatnonzero(f1 == f1.max())
        at = best[len(best) // 2]  # Among ties, the middle one generalises best.
        confidence = float(self._confidences[at]) if f1[at] else None
        return Score(
            objects, float(map50), float(map50_95), precision.item(at), recall.item(at), confidence
        )


def _curve(outcomes: np.ndarray, objects: int) -> np.ndarray:
    """The interpolated precision at each of RECALLS. Precision peaks only at true positives."""
    ranks = np.flatnonzero(outcomes[outcomes != _NEITHER] == _TP) + 1
    hits = np.arange(1, len(ranks) + 1)
    best = np.maximum.accumulate((hits / ranks)[::-1])[::-1]
    return np.append(best, 0)[np.searchsorted(hits / objects, RECALLS)]


def _sweep(boxes: np.ndarray, objects: int, confidences: np.ndarray) -> np.ndarray:
    """Precision, recall and F1 at IoU 0.5, of the boxes above each confidence."""
    outcomes, negated = boxes["outcomes"][:, 0], -boxes["confidence"]
    hits = np.searchsorted(negated[outcomes == _TP], -confidences)
    kept = np.searchsorted(negated[outcomes != _NEITHER], -confidences)
    return np.array([hits / np.maximum(kept, 1), hits / objects, 2 * hits / (kept + objects)])
