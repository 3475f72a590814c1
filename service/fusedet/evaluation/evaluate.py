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
from fusedet.offline.progress import detect_in
from fusedet.offline.runner import Runner, helpers_for
from fusedet.offline.sources import Source
from fusedet.sdk.base import BaseDetector
from fusedet.spec.model import MAX_DETECTIONS, NmsParams

_log = logging.getLogger(__name__)
_CONF = 0.001  # Precision is measured down to the faintest boxes.
_USUAL = NmsParams()


def score_dataset(
    dataset: Dataset, detecting: BaseDetector, parameters: Mapping[str, Any], failures: Failures
) -> Scores:
    """`dataset` has the model's class ids."""
    conf = _CONF if parameters["conf"] is None else parameters["conf"]
    scorer = Scorer(conf, confusion_conf=conf if conf > _CONF else _USUAL.conf)
    scaler = Scaler(dataset.format == "YOLO", failures.report)
    images, most, crowded = _images(dataset, failures), parameters["max_det"] or _USUAL.max_det, 0
    with helpers_for(len(images)) as helpers:
        crew = Runner(KeepDetections(), detecting, {**parameters, "conf": conf}, helpers)
        with closing(detect_in(images, crew, failures)) as results:
            for item, found in results:
                labels = dataset.labels[item.source]
                if (objects := scaler.in_pixels(item.source.path, labels, found.shape)) is not None:
                    scorer.add(found, objects)
                    crowded += len(objects) > most == len(found)
    scaler.warn()
    if crowded:
        _log.warning(
            "Images have more objects than the %s boxes that are kept: %s. Raise --max-det, "
            "up to %s.",
            most,
            f"{crowded:,}",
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
