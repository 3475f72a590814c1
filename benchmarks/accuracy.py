"""Compares detections with each other, and with COCO's annotations."""

import json
from pathlib import Path

import httpx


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


def mean_average_precision(url: str, coco: Path) -> float:
    """mAP50-95 over HTTP. `coco` holds images/ and annotations.json."""
    from faster_coco_eval import COCO, COCOeval_faster

    truth = json.loads((coco / "annotations.json").read_text())
    categories = sorted(category["id"] for category in truth["categories"])
    found = []
    with httpx.Client(timeout=60, trust_env=False) as client:
        for image in truth["images"]:
            data = (coco / "images" / image["file_name"]).read_bytes()
            reply = client.post(url, params={"conf": 0.001}, content=data).raise_for_status()
            for result in reply.json()["images"][0]["results"]:
                x1, y1, x2, y2 = corners(result)
                found.append(
                    {
                        "image_id": image["id"],
                        "category_id": categories[result["class"]],
                        "bbox": [x1, y1, x2 - x1, y2 - y1],
                        "score": result["confidence"],
                    }
                )
    annotations = COCO(truth)
    evaluation = COCOeval_faster(
        annotations, annotations.loadRes(found), "bbox", print_function=lambda *_: None
    )
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return float(evaluation.stats[0])
