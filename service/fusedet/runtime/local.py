"""Runs pictures and tensors that are in this process on a worker, with no queue."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fusedet.contract import Layout, Parameters
from fusedet.runtime.backend import UNDECODED, Worker
from fusedet.runtime.jobs import NO_PICTURE, job_type, pack_job, pack_parameters
from fusedet.runtime.tensors import Tensors, pack_tensors, unpack_tensors
from fusedet.signature import Shape, Signature
from fusedet.vision.geometry import Fit, fit_picture
from fusedet.vision.jpeg import PlainJpeg
from fusedet.vision.letterbox import resize_to_fit

_DEFAULTS = Parameters()


class Prepared(NamedTuple):
    fit: Fit
    data: np.ndarray  # a JPEG, or resized pixels
    jpeg_orientation: int | None


def prepare_picture(layout: Layout, picture: np.ndarray | PlainJpeg) -> Prepared:
    if isinstance(picture, PlainJpeg):
        fit = fit_picture(picture.width, picture.height, layout.width, layout.height)
        return Prepared(fit, np.frombuffer(b"".join(picture.parts), np.uint8), picture.orientation)
    fit = fit_picture(picture.shape[1], picture.shape[0], layout.width, layout.height)
    return Prepared(fit, np.ascontiguousarray(resize_to_fit(picture, fit)), None)


def pack_pictures(
    layout: Layout, pictures: Sequence[Prepared], packed: bytes | None = None, model: int = 0
) -> np.ndarray:
    """The jobs point into `pictures`."""
    packed = packed or pack_parameters(_DEFAULTS, None, layout.classes)
    records = (
        pack_job(0, 0, data.ctypes.data, data.nbytes, model, fit, orientation, packed)
        for fit, data, orientation in pictures
    )
    return np.frombuffer(b"".join(records), job_type(layout.classes))


def run_jobs(worker: Worker, jobs: np.ndarray) -> list[np.ndarray | None]:
    """One batch. Each picture's rows, in the network's pixels, or None if it was not decoded."""
    outcome = worker.run(jobs)
    rows, at = outcome.rows.copy(), 0
    return [
        None if count == UNDECODED else rows[at : (at := at + count)]
        for count in outcome.counts.tolist()
    ]


def run_pictures(
    worker: Worker,
    layout: Layout,
    pictures: Sequence[np.ndarray | PlainJpeg],
    parameters: Parameters,
    model: int = 0,
) -> list[np.ndarray | None]:
    prepared = [prepare_picture(layout, picture) for picture in pictures]
    packed = pack_parameters(parameters, None, layout.classes)
    return run_jobs(worker, pack_pictures(layout, prepared, packed, model))


def run_tensors(worker: Worker, requests: Sequence[Tensors], model: int = 0) -> list[Tensors]:
    """One batch."""
    packed = pack_parameters(_DEFAULTS, None, 0)
    held = [np.frombuffer(b"".join(pack_tensors(each)), np.uint8) for each in requests]
    records = (
        pack_job(0, 0, data.ctypes.data, data.size, model, NO_PICTURE, None, packed)
        for data in held
    )
    outcome = worker.run(np.frombuffer(b"".join(records), job_type(0)))
    return [
        unpack_tensors(each.data) for each in np.split(outcome.rows, outcome.counts.cumsum()[:-1])
    ]


def sample_tensors(signature: Signature, shapes: Mapping[str, Shape], seed: int = 0) -> Tensors:
    """Values that most models can take: fractions above zero, and indices of 0 or 1."""
    random = np.random.default_rng(seed)
    return {
        each.name: np.asarray(
            random.uniform(0.1, 1, shapes[each.name])
            if each.dtype.startswith("float")
            else random.integers(0, 2, shapes[each.name]),
            each.dtype,
        )
        for each in signature.inputs
    }
