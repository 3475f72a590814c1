"""Runs pictures that are in this process on a worker, with no queue."""

from collections.abc import Sequence

import numpy as np

from fusedet.contract import Layout, Parameters
from fusedet.runtime.backend import UNDECODED, Worker
from fusedet.runtime.jobs import job_type, pack_job, pack_parameters
from fusedet.vision.geometry import fit_picture
from fusedet.vision.jpeg import PlainJpeg
from fusedet.vision.letterbox import resize_to_fit


def run_pictures(
    worker: Worker,
    layout: Layout,
    pictures: Sequence[np.ndarray | PlainJpeg],
    parameters: Parameters,
    model: int = 0,
) -> list[np.ndarray | None]:
    """One batch. Each picture's rows, in the network's pixels, or None if it was not decoded."""
    packed = pack_parameters(parameters, None, layout.classes)
    held, records = [], []
    for picture in pictures:
        if isinstance(picture, PlainJpeg):
            fit = fit_picture(picture.width, picture.height, layout.width, layout.height)
            data, orientation = (
                np.frombuffer(b"".join(picture.parts), np.uint8),
                picture.orientation,
            )
        else:
            fit = fit_picture(picture.shape[1], picture.shape[0], layout.width, layout.height)
            data, orientation = np.ascontiguousarray(resize_to_fit(picture, fit)), None
        held.append(data)
        records.append(
            pack_job(0, 0, data.ctypes.data, data.nbytes, model, fit, orientation, packed)
        )
    outcome = worker.run(np.frombuffer(b"".join(records), job_type(layout.classes)))
    parts = np.split(outcome.rows.copy(), outcome.counts.clip(0).cumsum()[:-1])
    return [
        None if count == UNDECODED else rows
        for count, rows in zip(outcome.counts, parts, strict=True)
    ]
