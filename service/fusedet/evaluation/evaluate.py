"""Runs a detector over a dataset, and scores what it finds."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

from fusedet.core.errors import FusedetError
from fusedet.evaluation.dataset import Dataset
from fusedet.evaluation.scoring import Scorer, Scores
from fusedet.evaluation.shapes import compare, require_library
from fusedet.evaluation.sizes import Scaler
from fusedet.offline.failures import Failures
from fusedet.offline.handlers import KeepDetections
from fusedet.offline.progress import run_with_progress
from fusedet.offline.runner import Runner, start_workers
from fusedet.offline.sources import Source
from fusedet.sdk.base import BaseDetector
from fusedet.spec.params import MAX_DETECTIONS, NmsParams

_log = logging.getLogger(__name__)
_CONF = 0.001  # Precision is measured down to the lowest confidences.
_DEFAULTS = NmsParams()


def score_dataset(
    dataset: Dataset, detector: BaseDetector, parameters: Mapping[str, Any], failures: Failures
) -> dict[str, Scores]:
    """Scores the boxes, and then any shapes. `dataset` must already use the model's class ids."""
    conf = _CONF if parameters["conf"] is None else parameters["conf"]
    scorer, of_shapes = (Scorer(conf, conf if conf > _CONF else _DEFAULTS.conf) for _ in range(2))
    options, kind = {**parameters, "conf": conf}, detector._task().shapes
    if kind == "masks":
        options["masks"] = "none" if options["masks"] == "none" else "rle"
        kind = kind if options["masks"] == "rle" else None
    shapes_in = None
    if kind and dataset.read_shapes:
        require_library(kind)
        shapes_in = dataset.read_shapes()
    scaler = Scaler(dataset.format == "YOLO", failures.report)
    images, truncated = _images(dataset, failures), 0
    max_det = parameters["max_det"] or _DEFAULTS.max_det
    with (
        start_workers(len(images)) as workers,
        Runner(KeepDetections(), detector, options, workers) as runner,
        closing(run_with_progress(images, runner, failures)) as results,
    ):
        for item, found in results:
            labels = dataset.labels[item.source]
            if (objects := scaler.in_pixels(item.source.path, labels, found.shape)) is not None:
                scorer.add(found, objects)
                if kind and shapes_in:
                    shapes, scale = shapes_in(item.source), scaler.scale(labels, found.shape)
                    of_shapes.add(found, *compare(kind, found, objects, shapes, scale))
                truncated += len(objects) > max_det == len(found)
    scaler.warn()
    if truncated:
        _log.warning(
            "Images have more objects than the %s boxes that are kept: %s. Raise --max-det, "
            "up to %s.",
            max_det,
            f"{truncated:,}",
            MAX_DETECTIONS,
        )
    if not scorer.images:
        raise FusedetError("None of the images could be scored, for the reasons above.")
    if not scorer.objects:
        raise FusedetError(
            "The images that were read have no object to score. Crowds and difficult objects "
            "do not count. Choose another --split or other --classes."
        )
    if kind and of_shapes.objects:
        return {"boxes": scorer.scores(), kind: of_shapes.scores()}
    if kind:
        _log.warning("The labels have no %s, so only boxes are scored.", kind.replace("_", " "))
    return {"boxes": scorer.scores()}


def _images(dataset: Dataset, failures: Failures) -> Sequence[Source]:
    for source in dataset.labels:
        if source.is_video:
            failures.report(source.path, "It is a video. Label its frames as images.")
    return [source for source in dataset.labels if not source.is_video]
