"""COCO's mean average precision, through faster-coco-eval."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from fusedet.library.detections import Detections
from fusedet.offline.listings import coco_results
from fusedet.offline.truth import Truth


@dataclass(frozen=True)
class Score:
    objects: int
    map50: float
    map50_95: float


class Scorer:
    def __init__(self) -> None:
        self.images = 0
        self._truths: list[dict[str, Any]] = []
        self._found: list[dict[str, object]] = []

    def add(self, found: Detections, objects: list[Truth], is_relative: bool = False) -> None:
        self.images += 1
        scale = found.shape[::-1] * 2 if is_relative else (1, 1, 1, 1)
        for each in objects:
            box = [float(value * factor) for value, factor in zip(each.box, scale, strict=True)]
            self._truths.append(
                {
                    "id": len(self._truths) + 1,
                    "image_id": self.images,
                    "category_id": each.class_id,
                    "bbox": box,
                    "area": box[2] * box[3] if each.area is None else each.area,
                    "iscrowd": int(each.is_crowd),
                }
            )
        self._found += coco_results(found, self.images, lambda class_id: class_id)

    def scores(self) -> tuple[Score, dict[int, Score]]:
        """Overall, and for each class that has objects."""
        counts = Counter(each["category_id"] for each in self._truths if not each["iscrowd"])
        classes = sorted(counts)
        precision = self._precision(classes)
        by_class = {
            kind: Score(
                counts[kind], float(precision[0, :, at].mean()), float(precision[..., at].mean())
            )
            for at, kind in enumerate(classes)
        }
        means = np.mean([(each.map50, each.map50_95) for each in by_class.values()] or [(0, 0)], 0)
        return Score(counts.total(), *means.tolist()), by_class

    def _precision(self, classes: list[int]) -> np.ndarray:
        """By IoU, recall and class: for objects of any size, and an image's best 100 of a class."""
        found = [each for each in self._found if each["category_id"] in classes]
        if not found:
            return np.zeros((1, 1, len(classes)))
        truth = COCO(
            {
                "images": [{"id": number} for number in range(1, self.images + 1)],
                "annotations": self._truths,
                "categories": [{"id": kind, "name": str(kind)} for kind in classes],
            }
        )
        evaluation = COCOeval_faster(
            truth, truth.loadRes(found), "bbox", print_function=lambda *_: None
        )
        evaluation.evaluate()
        evaluation.accumulate()
        return evaluation.eval["precision"][:, :, :, 0, -1]
