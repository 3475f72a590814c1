"""Runs images and tensors that are in this process on a worker, with no queue."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fusedet.runtime.backend import UNDECODED, Outcome, Worker
from fusedet.runtime.jobs import NO_IMAGE, job_type, pack_job, pack_parameters
from fusedet.runtime.tensors import Tensors, pack_tensors, unpack_tensors
from fusedet.spec.model import DetectorIO, NmsParams
from fusedet.spec.tensor_io import Shape, TensorIO
from fusedet.vision.geometry import Placement, place_image
from fusedet.vision.jpeg import PlainJpeg
from fusedet.vision.letterbox import resize_to_fit

_DEFAULTS = NmsParams()


class Prepared(NamedTuple):
    fit: Placement
    parts: Sequence[bytes | memoryview]  # together, a JPEG or resized pixels
    size: int
    jpeg_orientation: int | None


def fit_to_layout(layout: DetectorIO, width: int, height: int) -> Placement:
    return place_image(width, height, layout.width, layout.height, layout.stretches)


def prepare_image(layout: DetectorIO, image: np.ndarray | PlainJpeg) -> Prepared:
    if isinstance(image, PlainJpeg):
        fit = fit_to_layout(layout, image.width, image.height)
        return Prepared(fit, image.parts, sum(map(len, image.parts)), image.orientation)
    fit = fit_to_layout(layout, image.shape[1], image.shape[0])
    pixels = np.ascontiguousarray(resize_to_fit(image, fit, layout.stretches)).reshape(-1)
    return Prepared(fit, [pixels.data], pixels.size, None)


def pack_images(
    layout: DetectorIO,
    images: Sequence[Prepared],
    packed: bytes | None = None,
    model: int = 0,
    memory: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The jobs, and the memory that the images were copied to for them."""
    packed = packed or pack_parameters(_DEFAULTS, None, layout.classes)
    if memory is None:
        memory = np.empty(sum(each.size for each in images), np.uint8)
    view, address, at, records = memory.data, memory.ctypes.data, 0, []
    for fit, parts, size, orientation in images:
        records.append(pack_job(0, 0, address + at, size, model, fit, orientation, packed))
        for part in parts:
            view[at : at + len(part)] = part
            at += len(part)
    return np.frombuffer(b"".join(records), job_type(layout.classes)), memory


def run_jobs(worker: Worker, jobs: np.ndarray) -> list[np.ndarray | None]:
    """One batch. Each image's rows, in the network's pixels, or None if it was not decoded."""
    return split_rows(worker.run(jobs))


def split_rows(outcome: Outcome) -> list[np.ndarray | None]:
    rows, at = outcome.rows.copy(), 0
    return [
        None if count == UNDECODED else rows[at : (at := at + count)]
        for count in outcome.counts.tolist()
    ]


def run_images(
    worker: Worker,
    layout: DetectorIO,
    images: Sequence[np.ndarray | PlainJpeg],
    parameters: NmsParams,
    model: int = 0,
) -> list[np.ndarray | None]:
    prepared = [prepare_image(layout, image) for image in images]
    packed = pack_parameters(parameters, None, layout.classes)
    jobs, _held = pack_images(layout, prepared, packed, model)
    return run_jobs(worker, jobs)


def run_tensors(worker: Worker, requests: Sequence[Tensors], model: int = 0) -> list[Tensors]:
    """One batch."""
    packed = pack_parameters(_DEFAULTS, None, 0)
    held = [np.frombuffer(b"".join(pack_tensors(each)), np.uint8) for each in requests]
    records = (
        pack_job(0, 0, data.ctypes.data, data.size, model, NO_IMAGE, None, packed) for data in held
    )
    outcome = worker.run(np.frombuffer(b"".join(records), job_type(0)))
    return [
        unpack_tensors(each.data) for each in np.split(outcome.rows, outcome.counts.cumsum()[:-1])
    ]


def sample_tensors(signature: TensorIO, shapes: Mapping[str, Shape], seed: int = 0) -> Tensors:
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
