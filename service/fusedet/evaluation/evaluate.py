"""Runs a detector over a dataset, and scores what it finds."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

from fusedet.core.errors import FusedetError
from fusedet.evaluation.dataset import Dataset
from fusedet.evaluation.scoring import Scorer, Scores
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
) -> Scores:
    """Scores the detector. `dataset` must already use the model's class ids."""
    conf = _CONF if parameters["conf"] is None else parameters["conf"]
    scorer = Scorer(conf, confusion_conf=conf if conf > _CONF else _DEFAULTS.conf)
    scaler = Scaler(dataset.format == "YOLO", failures.report)
    images, truncated = _images(dataset, failures), 0
    max_det = parameters["max_det"] or _DEFAULTS.max_det
    with (
        start_workers(len(images)) as workers,
        Runner(KeepDetections(), detector, {**parameters, "conf": conf}, workers) as runner,
        closing(run_with_progress(images, runner, failures)) as results,
    ):
        for item, found in results:
            labels = dataset.labels[item.source]
            if (objects := scaler.in_pixels(item.source.path, labels, found.shape)) is not None:
                scorer.add(found, objects)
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
    return scorer.scores()


def _images(dataset: Dataset, failures: Failures) -> Sequence[Source]:
    for source in dataset.labels:
        if source.is_video:
            failures.report(source.path, "It is a video. Label its frames as images.")
    return [source for source in dataset.labels if not source.is_video]
