"""Compares an engine's results with ONNX Runtime's."""

import cv2
import numpy as np

from fusedet.core.errors import GpuError, Refusal, WrongResults
from fusedet.runtime.backend import Worker
from fusedet.runtime.local import run_images, run_tensors, sample_tensors
from fusedet.spec.model import MAX_DETECTIONS, DetectorIO, NmsParams, Precision
from fusedet.spec.tensor_io import Shape, TensorIO

# IoU, the boxes compared, and the share that must agree. The first suppresses nothing. With the
# second, rounding decides which of two nearly equal boxes survives.
_TRIALS = ((1.0, 200, 0.9), (0.7, 50, 0.6))
# Scores on drawn images are tiny, so they are compared as logits.
_LOGIT_TOLERANCE = 0.2
_CORNER_PIXELS, _CORNER_SHARE = 1.0, 0.02
_IMAGES = 3
# For other tensors: the error allowed, as a share of a value plus its tensor's mean size.
_TOLERANCES = {"fp32": 2e-3, "fp16": 4e-2}
_MIN_VALUES_AGREEING = 0.99


def draw_image(seed: int, height: int, width: int) -> np.ndarray:
    random = np.random.default_rng(seed)
    image = cv2.resize(random.integers(0, 256, (6, 6, 3), np.uint8), (width, height))
    for _ in range(40):
        x, y, across, down = (
            (random.random(4) * (width, height, width / 6, height / 6)).astype(int).tolist()
        )
        colour = random.integers(0, 256, 3).tolist()
        cv2.ellipse(image, (x, y), (across, down), random.random() * 180, 0, 360, colour, -1)
    return image


def checked_batches(max_batch: int) -> list[int]:
    """One, an odd size and the largest: TensorRT may run other kernels for each."""
    return sorted({1, min(max(max_batch // 2 | 1, 3), max_batch), max_batch})


def check_against_cpu(
    worker: Worker,
    reference: Worker,
    layout: DetectorIO | TensorIO,
    max_batch: int,
    precision: Precision = "fp16",
) -> float:
    """Returns the least share of boxes or values that agree, or raises if it is too low."""
    if isinstance(layout, TensorIO):
        return _check_tensors(worker, reference, layout, max_batch, precision)
    images = [draw_image(seed, layout.height, layout.width) for seed in range(_IMAGES)]
    agreements = []
    for iou, compared, least in _TRIALS:
        parameters = NmsParams(conf=0, iou=iou, max_det=MAX_DETECTIONS)
        expected = [run_images(reference, layout, [each], parameters)[0] for each in images]
        for batch in checked_batches(max_batch):
            actual = _in_batches(worker, layout, images, parameters, batch)
            # Each image counts with its worst answer, or a large batch would hide a wrong one.
            shares = [
                min(_agreement(rows, wanted, compared) for rows in answers)
                for answers, wanted in zip(actual, expected, strict=True)
            ]
            if (agreement := float(np.mean(shares))) < least:
                raise WrongResults(
                    f"Only {agreement:.0%} of the engine's boxes and scores agree with ONNX "
                    f"Runtime's, at batch {batch}. Try --precision fp32, --recipe native, or "
                    "another TensorRT version."
                )
            agreements += [agreement] if iou == 1 else []
    return min(agreements)


def _in_batches(
    worker: Worker, layout: DetectorIO, images: list[np.ndarray], parameters: NmsParams, batch: int
) -> list[list[np.ndarray]]:
    """Each image's different answers, from batches that hold the images in turn."""
    answers: list[dict[bytes, np.ndarray]] = [{} for _ in images]
    for first in range(0, len(images), batch):
        chosen = [index % len(images) for index in range(first, first + batch)]
        results = run_images(worker, layout, [images[index] for index in chosen], parameters)
        for index, rows in zip(chosen, results, strict=True):
            assert rows is not None
            answers[index][rows.tobytes()] = rows
    return [list(each.values()) for each in answers]


def _agreement(actual: np.ndarray, expected: np.ndarray | None, compared: int) -> float:
    assert expected is not None
    both = _share_found(actual[:compared], expected), _share_found(expected[:compared], actual)
    return sum(both) / 2


def _check_tensors(
    worker: Worker, reference: Worker, signature: TensorIO, max_batch: int, precision: Precision
) -> float:
    profile, shares = signature.profile(max_batch), []
    least, usual, largest = ({n: ends[end] for n, ends in profile.items()} for end in range(3))
    odd = {
        name: (min(shape[0] | 1, largest[name][0]), *shape[1:]) if shape else shape
        for name, shape in usual.items()
    }
    for shapes in _without_repeats([least, usual, odd, largest]):
        inputs = [sample_tensors(signature, shapes)]
        expected = None
        try:
            (expected,) = run_tensors(reference, inputs)
            (actual,) = run_tensors(worker, inputs)
        except Refusal as error:
            if expected is None and shapes not in (least, usual):
                continue  # The model does not take every size between its limits.
            raise GpuError(
                f"The engine cannot be checked on inputs of the shapes {shapes}. {error} "
                "Correct --shape, or use --backend cpu."
            ) from error
        for name, wanted in expected.items():
            shares.append(share := _share_close(actual[name], wanted, precision))
            if share < _MIN_VALUES_AGREEING:
                raise WrongResults(
                    f"Only {share:.0%} of the engine's values in {name} agree with ONNX Runtime's. "
                    "Try --precision fp32; check custom operators with `fusedet ops check`."
                )
    return min(shares)


def _without_repeats(choices: list[dict[str, Shape]]) -> list[dict[str, Shape]]:
    return [each for index, each in enumerate(choices) if each not in choices[:index]]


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
