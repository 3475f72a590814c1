"""Runs pictures and tensors that are in this process on a worker, with no queue."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fusedet.contract import Layout, Parameters
from fusedet.runtime.backend import UNDECODED, Outcome, Worker
from fusedet.runtime.jobs import NO_PICTURE, job_type, pack_job, pack_parameters
from fusedet.runtime.tensors import Tensors, pack_tensors, unpack_tensors
from fusedet.signature import Shape, Signature
from fusedet.vision.geometry import Fit, fit_picture
from fusedet.vision.jpeg import PlainJpeg
from fusedet.vision.letterbox import resize_to_fit

_DEFAULTS = Parameters()


class Prepared(NamedTuple):
    fit: Fit
    parts: Sequence[bytes | memoryview]  # together, a JPEG or resized pixels
    size: int
    jpeg_orientation: int | None


def fit_to_layout(layout: Layout, width: int, height: int) -> Fit:
    return fit_picture(width, height, layout.width, layout.height, layout.stretches)


def prepare_picture(layout: Layout, picture: np.ndarray | PlainJpeg) -> Prepared:
    if isinstance(picture, PlainJpeg):
        fit = fit_to_layout(layout, picture.width, picture.height)
        return Prepared(fit, picture.parts, sum(map(len, picture.parts)), picture.orientation)
    fit = fit_to_layout(layout, picture.shape[1], picture.shape[0])
    pixels = np.ascontiguousarray(resize_to_fit(picture, fit, layout.stretches)).reshape(-1)
    return Prepared(fit, [pixels.data], pixels.size, None)


def pack_pictures(
    layout: Layout,
    pictures: Sequence[Prepared],
    packed: bytes | None = None,
    model: int = 0,
    memory: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The jobs, and the memory that the pictures were copied to for them."""
    packed = packed or pack_parameters(_DEFAULTS, None, layout.classes)
    if memory is None:
        memory = np.empty(sum(each.size for each in pictures), np.uint8)
    view, address, at, records = memory.data, memory.ctypes.data, 0, []
    for fit, parts, size, orientation in pictures:
        records.append(pack_job(0, 0, address + at, size, model, fit, orientation, packed))
        for part in parts:
            view[at : at + len(part)] = part
            at += len(part)
    return np.frombuffer(b"".join(records), job_type(layout.classes)), memory


def run_jobs(worker: Worker, jobs: np.ndarray) -> list[np.ndarray | None]:
    """One batch. Each picture's rows, in the network's pixels, or None if it was not decoded."""
    return split_rows(worker.run(jobs))


def split_rows(outcome: Outcome) -> list[np.ndarray | None]:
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
    jobs, _held = pack_pictures(layout, prepared, packed, model)
    return run_jobs(worker, jobs)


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
