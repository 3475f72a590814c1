"""The way from tensors, or from a classifier's image, to a model's outputs."""

import time
from typing import NamedTuple

import numpy as np

from fusedet.ipc.channel import Job
from fusedet.pipeline.registry import CatalogModel
from fusedet.runtime.jobs import NO_IMAGE
from fusedet.runtime.tensors import Tensors, pack_tensors, unpack_tensors
from fusedet.server.http.inference import Service
from fusedet.spec.tensor_io import TensorIO
from fusedet.vision.cropping import centre_crop


class Inferred(NamedTuple):
    outputs: Tensors
    speed: dict[str, float]


async def infer(
    service: Service, tensors: Tensors, model: CatalogModel, start: float | None = None
) -> Inferred:
    prepared = time.monotonic()
    job = Job(model.index, NO_IMAGE, pack_tensors(tensors), None, model.default_parameters, b"")
    answer = await service.dispatcher.run(job)
    assert answer.rows is not None
    speed = service.note_times(start or prepared, prepared, time.monotonic(), answer)
    return Inferred(unpack_tensors(answer.rows), speed)


async def infer_from_image(
    service: Service, image: bytes, model: CatalogModel
) -> tuple[tuple[int, ...], Inferred]:
    """Also gives the image's height and width."""
    start, signature = time.monotonic(), model.layout
    assert isinstance(signature, TensorIO) and signature.preprocessing and signature.image_size
    size, how = signature.image_size, signature.preprocessing

    def crop(pixels: np.ndarray) -> tuple[tuple[int, ...], np.ndarray]:
        return pixels.shape[:2], centre_crop(pixels, size, how)

    shape, planes = await service.pictures.decode(image, model, crop)
    inferred = await infer(service, {signature.inputs[0].name: planes}, model, start)
    service.metrics.images["cpu"].add()
    return shape, inferred
