"""Compares detections with each other, and with COCO's annotations."""

import json
import subprocess
import sys
from pathlib import Path


def corners(result: dict) -> list[float]:
    box = result["box"]
    return list(box.values()) if isinstance(box, dict) else box


def _iou(a: list[float], b: list[float]) -> float:
    shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
    areas = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    return shared / (areas - shared) if areas else 1


def pair_up(
    results: list[dict], among: list[dict], least_iou: float, tolerance: float
) -> list[tuple[dict, dict | None]]:
    """Each with a partner of its own, if it has one: the same class, place and confidence."""
    free, pairs = list(among), []
    for result in results:
        gaps = [
            (abs(other["confidence"] - result["confidence"]), index)
            for index, other in enumerate(free)
            if other["class"] == result["class"]
            and _iou(corners(result), corners(other)) >= least_iou
        ]
        gap, index = min(gaps, default=(1, 0))
        pairs.append((result, free.pop(index) if gap <= tolerance else None))
    return pairs


def unmatched(
    results: list[dict], among: list[dict], least_iou: float = 0.9, tolerance: float = 0.02
) -> list[dict]:
    pairs = pair_up(results, among, least_iou, tolerance)
    return [result for result, partner in pairs if partner is None]


def mean_average_precision(url: str, coco: Path, *options: str) -> float:
    """mAP50-95 of the server at `url`."""
    command = [sys.executable, "-m", "fusedet", "eval", str(coco), "--url", url, "--json", *options]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)[
        "map50_95"
    ]
