"""Compares an engine's detections with ONNX Runtime's."""

import cv2
import numpy as np

from fusedet.contract import MAX_DETECTIONS, Layout, Parameters
from fusedet.errors import GpuError
from fusedet.runtime.backend import Worker
from fusedet.runtime.local import run_pictures

# IoU, the boxes compared, and the share that must agree. The first suppresses nothing. With the
# second, rounding decides which of two nearly equal boxes survives.
_TRIALS = ((1.0, 200, 0.9), (0.7, 50, 0.6))
# Scores on drawn pictures are tiny, so they are compared as logits.
_LOGIT_TOLERANCE = 0.2
_CORNER_PIXELS, _CORNER_SHARE = 1.0, 0.02


def draw_picture(seed: int, height: int, width: int) -> np.ndarray:
    random = np.random.default_rng(seed)
    picture = cv2.resize(random.integers(0, 256, (6, 6, 3), np.uint8), (width, height))
    for _ in range(40):
        x, y, across, down = (
            (random.random(4) * (width, height, width / 6, height / 6)).astype(int).tolist()
        )
        colour = random.integers(0, 256, 3).tolist()
        cv2.ellipse(picture, (x, y), (across, down), random.random() * 180, 0, 360, colour, -1)
    return picture


def check_against_cpu(worker: Worker, reference: Worker, layout: Layout, max_batch: int) -> float:
    """Returns the share of boxes that agree, or raises if it is too low."""
    pictures = [
        draw_picture(seed, layout.height, layout.width) for seed in range(min(3, max_batch))
    ]
    agreements = []
    for iou, compared, least in _TRIALS:
        parameters, shares = Parameters(conf=0, iou=iou, max_det=MAX_DETECTIONS), []
        results = (run_pictures(each, layout, pictures, parameters) for each in (worker, reference))
        for actual, expected in zip(*results, strict=True):
            assert actual is not None and expected is not None
            shares.append(_share_found(actual[:compared], expected))
            shares.append(_share_found(expected[:compared], actual))
        agreements.append(agreement := float(np.mean(shares)))
        if agreement < least:
            raise GpuError(
                f"Only {agreement:.0%} of the engine's boxes and scores agree with ONNX Runtime's. "
                "Try --precision fp32, --recipe native, or another TensorRT version."
            )
    return agreements[0]


def _share_found(rows: np.ndarray, among: np.ndarray) -> float:
    if not len(rows):
        return float(not len(among))
    ours, theirs = rows[:, None].astype(np.float64), among[None].astype(np.float64)
    size = np.abs(ours[..., 2:4] - ours[..., :2]).max(axis=2)
    near = (
        np.abs(ours[..., :4] - theirs[..., :4]).max(axis=2) <= _CORNER_PIXELS + _CORNER_SHARE * size
    )
    alike = np.abs(_logit(ours[..., 4]) - _logit(theirs[..., 4])) <= _LOGIT_TOLERANCE
    return float((near & alike & (ours[..., 5] == theirs[..., 5])).any(axis=1).mean())


def _logit(scores: np.ndarray) -> np.ndarray:
    scores = scores.clip(1e-7, 0.999)
    return np.log(scores / (1 - scores))
