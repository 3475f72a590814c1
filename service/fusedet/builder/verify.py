"""Compares an engine's results with ONNX Runtime's."""

import pickle
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np

from fusedet.builder.verify_extras import extras_agree
from fusedet.core.errors import GpuError, Refusal, WrongResults
from fusedet.runtime.backend import Worker
from fusedet.runtime.local import run_images, run_tensors
from fusedet.spec.detector_io import DetectorIO
from fusedet.spec.model import ModelIO
from fusedet.spec.options import Precision
from fusedet.spec.params import MAX_DETECTIONS, NmsParams
from fusedet.spec.tensor_io import Shape, TensorIO
from fusedet.vision.boxes import Boxes

# Each trial is an IoU threshold, the number of boxes to compare, and the fraction that must match.
# The first suppresses nothing. In the second, rounding decides which of two similar boxes survives.
_TRIALS = ((1.0, 200, 0.9), (0.7, 50, 0.6))
# Scores on synthetic images are tiny, so they are compared as logits.
_LOGIT_TOLERANCE = 0.2
_CORNER_PIXELS, _CORNER_FRACTION = 1.0, 0.02
_IMAGES, _PASSING = 3, 20
# RF-DETR pairs each proposal with the learned query of its rank, so the smallest change that swaps
# two ranks changes both boxes. FP16 need only agree as well as the CPU agrees with itself once this
# fraction of an image's values are a level off, but never less than the second fraction.
_NUDGED, _LEAST_AGREEMENT = 0.1, 0.25
_EXTRAS = {"masks": "masks", "keypoints": "keypoints", "angle": "angles"}
# For other models: the tolerance, relative to a value's magnitude plus its tensor's mean magnitude.
_TOLERANCES = {"fp32": 2e-3, "fp16": 4e-2}
_MIN_VALUES_AGREEING = 0.99


def draw_image(seed: int, height: int, width: int) -> np.ndarray:
    """Draws a synthetic test image of random ellipses."""
    random = np.random.default_rng(seed)
    image = cv2.resize(random.integers(0, 256, (6, 6, 3), np.uint8), (width, height))
    for _ in range(40):
        x, y, radius_x, radius_y = (
            (random.random(4) * (width, height, width / 6, height / 6)).astype(int).tolist()
        )
        colour = random.integers(0, 256, 3).tolist()
        cv2.ellipse(image, (x, y), (radius_x, radius_y), random.random() * 180, 0, 360, colour, -1)
    return image


def checked_batches(max_batch: int) -> list[int]:
    """Batch sizes to check: 1, an odd size and the maximum. Each may use different kernels."""
    return sorted({1, min(max(max_batch // 2 | 1, 3), max_batch), max_batch})


def check_against_cpu(
    worker: Worker,
    reference: Worker,
    layout: ModelIO,
    max_batch: int,
    precision: Precision = "fp16",
) -> float:
    """Returns the lowest fraction of boxes or values that match, or raises if it is too low."""
    return _CHECKS[type(layout)](worker, reference, layout, max_batch, precision)


def _check_detections(
    worker: Worker, reference: Worker, layout: DetectorIO, max_batch: int, precision: Precision
) -> float:
    images = [draw_image(seed, layout.height, layout.width) for seed in range(_IMAGES)]
    agreements = []
    what = (
        f"boxes, scores and {_EXTRAS[layout.extras.kind]}" if layout.extras else "boxes and scores"
    )
    for iou, compared, min_agreement in _TRIALS:
        parameters = NmsParams(conf=0, iou=iou, max_det=MAX_DETECTIONS)
        expected = [run_images(reference, layout, [each], parameters)[0] for each in images]
        lenient = [np.inf] * len(images)
        if layout.detr and precision == "fp16":
            nudged = [run_images(reference, layout, [_nudge(e)], parameters)[0] for e in images]
            lenient = [
                max(min_agreement * _agreement(one, other, compared), _LEAST_AGREEMENT)
                for one, other in zip(nudged, expected, strict=True)
            ]
        for batch in checked_batches(max_batch):
            actual = _in_batches(worker, layout, images, parameters, batch)
            # Each image counts with its worst result, or a large batch would hide an error.
            fractions = [
                min(_agreement(boxes, cpu_boxes, compared) for boxes in results)
                for results, cpu_boxes in zip(actual, expected, strict=True)
            ]
            agreement = float(np.mean(fractions))
            if agreement < min_agreement and np.less(fractions, lenient).any():
                raise WrongResults(
                    f"Only {agreement:.0%} of the engine's {what} agree with ONNX "
                    f"Runtime's, at batch {batch}. Try --precision fp32, --recipe native, or "
                    "another TensorRT version."
                )
            agreements += [agreement] if iou == 1 else []
    return min(agreements)


def check_sparse_head(worker: Worker, layout: DetectorIO, max_batch: int) -> None:
    """Raises if a threshold changes the boxes that pass it. At `conf` 0, every box is computed."""
    every = NmsParams(conf=0, iou=1, max_det=MAX_DETECTIONS)
    for seed, batch in enumerate(checked_batches(max_batch)):
        images = [draw_image(seed, layout.height, layout.width)] * batch
        best = run_images(worker, layout, images, every)[-1]
        conf = float(best.confidences[:_PASSING].min(initial=1)) * 0.999
        # Otherwise the right values could still lie in the engine's memory.
        run_images(worker, layout, [each[::-1].copy() for each in images], every)
        passing = run_images(worker, layout, images, every.model_copy(update={"conf": conf}))[-1]
        if _fraction_found(best[:_PASSING], passing) < _TRIALS[0][2]:
            raise WrongResults(
                f"The engine's boxes change with `conf`, at batch {batch}. Try --recipe standard."
            )


def _nudge(image: np.ndarray) -> np.ndarray:
    return image ^ (np.random.default_rng(0).random(image.shape) < _NUDGED).astype(np.uint8)


def _in_batches(
    worker: Worker, layout: DetectorIO, images: list[np.ndarray], parameters: NmsParams, batch: int
) -> list[list[Boxes]]:
    """Runs batches that cycle through the images, and returns each image's distinct results."""
    distinct: list[dict[bytes, Boxes]] = [{} for _ in images]
    for first in range(0, len(images), batch):
        chosen = [index % len(images) for index in range(first, first + batch)]
        results = run_images(worker, layout, [images[index] for index in chosen], parameters)
        for index, boxes in zip(chosen, results, strict=True):
            distinct[index][pickle.dumps(boxes)] = boxes
    return [list(each.values()) for each in distinct]


def _agreement(actual: Boxes, expected: Boxes, compared: int) -> float:
    both = (
        _fraction_found(actual[:compared], expected),
        _fraction_found(expected[:compared], actual),
    )
    return sum(both) / 2


def _check_tensors(
    worker: Worker, reference: Worker, io: TensorIO, max_batch: int, precision: Precision
) -> float:
    profile, fractions = io.profile(max_batch), []
    smallest, optimal, largest = (
        {n: shape_range[index] for n, shape_range in profile.items()} for index in range(3)
    )
    odd = {
        name: (min(shape[0] | 1, largest[name][0]), *shape[1:]) if shape else shape
        for name, shape in optimal.items()
    }
    for shapes in _without_repeats([smallest, optimal, odd, largest]):
        inputs = io.sample(shapes)
        expected = None
        try:
            expected = run_tensors(reference, io, inputs)
            actual = run_tensors(worker, io, inputs)
        except Refusal as error:
            if expected is None and shapes not in (smallest, optimal):
                continue  # The model does not take every size between its limits.
            raise GpuError(
                f"The engine cannot be checked on inputs of the shapes {shapes}. {error} "
                "Correct --shape, or use --backend cpu."
            ) from error
        for name, cpu_values in expected.items():
            fractions.append(fraction := _fraction_close(actual[name], cpu_values, precision))
            if fraction < _MIN_VALUES_AGREEING:
                raise WrongResults(
                    f"Only {fraction:.0%} of the engine's values in {name} agree with ONNX "
                    "Runtime's. Try --precision fp32; check custom operators with "
                    "`fusedet ops check`."
                )
    return min(fractions)


def _without_repeats(choices: list[dict[str, Shape]]) -> list[dict[str, Shape]]:
    return [each for index, each in enumerate(choices) if each not in choices[:index]]


def _fraction_close(actual: np.ndarray, expected: np.ndarray, precision: Precision) -> float:
    if actual.shape != expected.shape or not expected.size:
        return float(actual.shape == expected.shape)
    if expected.dtype.kind != "f":
        return float((actual == expected).mean())
    tolerance = _TOLERANCES["fp16" if expected.dtype == np.float16 else precision]
    size = np.abs(np.nan_to_num(expected, posinf=0, neginf=0)).mean(dtype=np.float64)
    return float(np.isclose(actual, expected, tolerance, tolerance * size, equal_nan=True).mean())


def _fraction_found(boxes: Boxes, among: Boxes) -> float:
    if not len(boxes):
        return float(not len(among))
    ours = boxes.corners[:, None]
    size = np.abs(ours[..., 2:] - ours[..., :2]).max(axis=2)
    near = np.abs(ours - among.corners).max(axis=2) <= _CORNER_PIXELS + _CORNER_FRACTION * size
    alike = (
        np.abs(_logit(boxes.confidences[:, None]) - _logit(among.confidences)) <= _LOGIT_TOLERANCE
    )
    own, other = np.nonzero(near & alike & (boxes.class_ids[:, None] == among.class_ids))
    if boxes.extras is not None and among.extras is not None:
        own = own[extras_agree(boxes.extras[own], among.extras[other], boxes.corners[own])]
    return len(np.unique(own)) / len(boxes)


def _logit(scores: np.ndarray) -> np.ndarray:
    scores = scores.clip(1e-7, 0.999)
    return np.log(scores / (1 - scores))


_CHECKS: dict[type, Callable[[Worker, Worker, Any, int, Precision], float]] = {
    DetectorIO: _check_detections,
    TensorIO: _check_tensors,
}
