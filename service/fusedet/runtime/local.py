"""Runs pictures that are in this process on a worker, with no queue."""

from collections.abc import Sequence

import numpy as np

from fusedet.contract import Layout, Parameters
from fusedet.runtime.backend import UNDECODED, Worker
from fusedet.runtime.jobs import job_type, pack_job, pack_parameters
from fusedet.vision.geometry import fit_picture
from fusedet.vision.jpeg import PlainJpeg
from fusedet.vision.letterbox import resize_to_fit

_DEFAULTS = Parameters()


def pack_pictures(
    layout: Layout,
    pictures: Sequence[np.ndarray | PlainJpeg],
    parameters: Parameters = _DEFAULTS,
    model: int = 0,
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The jobs, and the memory that they point to."""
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
    return np.frombuffer(b"".join(records), job_type(layout.classes)), held


def run_pictures(
    worker: Worker,
    layout: Layout,
    pictures: Sequence[np.ndarray | PlainJpeg],
    parameters: Parameters,
    model: int = 0,
) -> list[np.ndarray | None]:
    """One batch. Each picture's rows, in the network's pixels, or None if it was not decoded."""
    jobs, _held = pack_pictures(layout, pictures, parameters, model)
    outcome = worker.run(jobs)
    parts = np.split(outcome.rows.copy(), outcome.counts.clip(0).cumsum()[:-1])
    return [
        None if count == UNDECODED else rows
        for count, rows in zip(outcome.counts, parts, strict=True)
    ]
