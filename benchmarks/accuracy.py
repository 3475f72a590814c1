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


def unmatched(
    results: list[dict], among: list[dict], least_iou: float = 0.9, tolerance: float = 0.02
) -> list[dict]:
    """Those with no partner of their own: the same class, place and confidence."""
    free, missing = list(among), []
    for result in results:
        gaps = [
            (abs(other["confidence"] - result["confidence"]), index)
            for index, other in enumerate(free)
            if other["class"] == result["class"]
            and _iou(corners(result), corners(other)) >= least_iou
        ]
        gap, index = min(gaps, default=(1, 0))
        if gap <= tolerance:
            del free[index]
        else:
            missing.append(result)
    return missing


def mean_average_precision(url: str, coco: Path, *options: str) -> float:
    """mAP50-95 of the server at `url`."""
    command = [sys.executable, "-m", "fusedet", "eval", str(coco), "--url", url, "--json", *options]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)[
        "map50_95"
    ]
