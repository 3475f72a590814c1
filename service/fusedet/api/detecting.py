"""The way from an uploaded image to its detections."""

import time
from collections.abc import Awaitable, Sequence
from typing import Any

import numpy as np

from fusedet.api.catalog import CatalogModel
from fusedet.api.service import Service, for_each_image
from fusedet.vision.geometry import to_picture

_STEPS = np.array([100, 100, 100, 100, 1e5, 1])  # to which each column is rounded


def detect_all(
    service: Service, images: Sequence[bytes], model: CatalogModel, parameters: bytes
) -> Awaitable[list[dict[str, Any]]]:
    """One entry of the reply's `images` for each."""
    return for_each_image(images, lambda image: _detect(service, image, model, parameters))


async def _detect(
    service: Service, image: bytes, model: CatalogModel, parameters: bytes
) -> dict[str, Any]:
    start = time.monotonic()
    for on_cpu in (False, True):  # libjpeg takes some files that nvJPEG refuses.
        job = await service.pictures.prepare(image, model, parameters, on_cpu)
        prepared = time.monotonic()
        answer = await service.dispatcher.run(job)
        if answer.rows is not None:
            break
    assert answer.rows is not None
    answered, rows = time.monotonic(), np.frombuffer(answer.rows, np.float32).reshape(-1, 6)
    results = _results(to_picture(rows, job.fit), model.description.class_names)
    service.metrics.images["cpu" if job.jpeg_orientation is None else "nvjpeg"].add()
    speed = service.note_times(start, prepared, answered, answer)
    return {"shape": (job.fit.height, job.fit.width), "results": results, "speed": speed}


def _results(rows: np.ndarray, names: Sequence[str]) -> list[dict[str, Any]]:
    return [
        {
            "class": int(kind),
            "name": names[int(kind)],
            "confidence": confidence,
            "box": {"x1": x1, "y1": y1, "x2": x2, "y2": y2},
        }
        for x1, y1, x2, y2, confidence, kind in (np.rint(rows * _STEPS) / _STEPS).tolist()
    ]
