"""Compares an engine's results with ONNX Runtime's."""

import cv2
import numpy as np

from fusedet.contract import MAX_DETECTIONS, Layout, Parameters, Precision
from fusedet.errors import GpuError, Refusal
from fusedet.runtime.backend import Worker
from fusedet.runtime.local import run_pictures, run_tensors, sample_tensors
from fusedet.signature import Signature

# IoU, the boxes compared, and the share that must agree. The first suppresses nothing. With the
# second, rounding decides which of two nearly equal boxes survives.
_TRIALS = ((1.0, 200, 0.9), (0.7, 50, 0.6))
# Scores on drawn pictures are tiny, so they are compared as logits.
_LOGIT_TOLERANCE = 0.2
_CORNER_PIXELS, _CORNER_SHARE = 1.0, 0.02
CHECKED_BATCH = 3
# For other tensors: the error allowed, as a share of a value plus its tensor's mean size.
_TOLERANCES = {"fp32": 2e-3, "fp16": 4e-2}
_LEAST_VALUES_AGREEING = 0.99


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


def check_against_cpu(
    worker: Worker,
    reference: Worker,
    layout: Layout | Signature,
    max_batch: int,
    precision: Precision = "fp16",
) -> float:
    """Returns the share of boxes or values that agree, or raises if it is too low."""
    if isinstance(layout, Signature):
        return _check_tensors(worker, reference, layout, max_batch, precision)
    pictures = [
        draw_picture(seed, layout.height, layout.width)
        for seed in range(min(CHECKED_BATCH, max_batch))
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


def _check_tensors(
    worker: Worker, reference: Worker, signature: Signature, max_batch: int, precision: Precision
) -> float:
    shares = []
    for end in (0, 1):  # the least shapes, then the usual ones
        shapes = {name: ends[end] for name, ends in signature.profile(max_batch).items()}
        try:
            expected, actual = (
                run_tensors(each, [sample_tensors(signature, shapes)])[0]
                for each in (reference, worker)
            )
        except Refusal as error:
            raise GpuError(
                f"The engine cannot be checked on inputs of the shapes {shapes}. {error} "
                "Correct --shape, or use --backend cpu."
            ) from error
        for name, wanted in expected.items():
            shares.append(share := _share_close(actual[name], wanted, precision))
            if share < _LEAST_VALUES_AGREEING:
                raise GpuError(
                    f"Only {share:.0%} of the engine's values in {name} agree with ONNX Runtime's. "
                    "Try --precision fp32; check custom operators with `fusedet ops check`."
                )
    return min(shares)


def _share_close(actual: np.ndarray, expected: np.ndarray, precision: Precision) -> float:
    if actual.shape != expected.shape or not expected.size:
        return float(actual.shape == expected.shape)
    if expected.dtype.kind != "f":
        return float((actual == expected).mean())
    tolerance = _TOLERANCES["fp16" if expected.dtype == np.float16 else precision]
    size = np.abs(np.nan_to_num(expected, posinf=0, neginf=0)).mean(dtype=np.float64)
    return float(np.isclose(actual, expected, tolerance, tolerance * size, equal_nan=True).mean())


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
