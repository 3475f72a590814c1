"""The way from an uploaded image to its detections."""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fusedet.ipc.channel import Answer, Job
from fusedet.pipeline.registry import CatalogModel, Wish
from fusedet.server.http.decoder import pixel_job
from fusedet.server.http.inference import Service, all_or_none, for_each_image
from fusedet.vision.geometry import Placement, to_image
from fusedet.vision.results import as_results, rounded
from fusedet.vision.tiling import Window, cut_windows, merge_windows


class Found(NamedTuple):
    shape: tuple[int, int]
    rows: np.ndarray  # in the image's pixels
    speed: dict[str, float]

    def as_entry(self, model: CatalogModel, rows: np.ndarray | None = None) -> dict[str, Any]:
        """For a reply's `images`."""
        table, names = rounded(self.rows) if rows is None else rows, model.spec.class_names
        ids = list(map(int, table[:, 5].tolist()))
        results = as_results(
            ids, map(names.__getitem__, ids), table[:, 4].tolist(), table[:, :4].tolist()
        )
        return {"shape": self.shape, "results": results, "speed": self.speed}


def detect_all(
    service: Service, images: Sequence[bytes], model: CatalogModel, wish: Wish
) -> Awaitable[list[Found]]:
    detect = _detect_in_tiles if wish.options.tile else _detect
    return for_each_image(images, lambda image: detect(service, image, model, wish))


async def _detect(service: Service, image: bytes, model: CatalogModel, wish: Wish) -> Found:
    start = time.monotonic()
    for on_cpu in (False, True):  # libjpeg takes some files that nvJPEG refuses.
        job = await service.pictures.prepare(image, model, wish.packed, on_cpu)
        prepared = time.monotonic()
        answer = await service.dispatcher.run(job)
        if answer.rows is not None:
            break
    answered, rows = time.monotonic(), _rows_of(answer, job.fit)
    service.metrics.images["cpu" if job.jpeg_orientation is None else "nvjpeg"].add()
    speed = service.note_times(start, prepared, answered, answer)
    return Found((job.fit.height, job.fit.width), rows, speed)


async def _detect_in_tiles(
    service: Service, image: bytes, model: CatalogModel, wish: Wish
) -> Found:
    start, size = time.monotonic(), model.layout.image_size
    assert size

    def cut(pixels: np.ndarray) -> tuple[list[Window], list[Job]]:
        windows = cut_windows(pixels.shape, size, service.settings.max_tiles)
        return windows, [pixel_job(each.of(pixels), model, wish.packed, image) for each in windows]

    async with service.tiling:
        windows, jobs = await service.pictures.decode(image, model, cut)
        prepared = time.monotonic()
        answers = await all_or_none([service.dispatcher.run(job) for job in jobs])
    answered = time.monotonic()
    found = [_rows_of(answer, job.fit) for answer, job in zip(answers, jobs, strict=True)]
    rows = await asyncio.to_thread(merge_windows, windows, found, wish.options)
    service.metrics.images["cpu"].add()
    speed = service.note_times(start, prepared, answered, answers[0])
    return Found((windows[0].bottom, windows[0].right), rows, speed)


def _rows_of(answer: Answer, fit: Placement) -> np.ndarray:
    assert answer.rows is not None
    return to_image(np.frombuffer(answer.rows, np.float32).reshape(-1, 6), fit)
