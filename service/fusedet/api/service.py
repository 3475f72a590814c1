"""What the routes of one HTTP process share, and the way from an image to its detections."""

import asyncio
import logging
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from fusedet.api.admission import Admission
from fusedet.api.catalog import Catalog, CatalogModel
from fusedet.api.metrics import Metrics
from fusedet.api.pictures import Pictures
from fusedet.api.settings import HttpSettings
from fusedet.errors import Refusal
from fusedet.runtime.backend import BackendInfo
from fusedet.scheduling.arena import Arena
from fusedet.scheduling.control import Control
from fusedet.scheduling.dispatcher import Dispatcher
from fusedet.scheduling.pixel_budget import PixelBorrower
from fusedet.scheduling.suspects import Suspects, fingerprint
from fusedet.vision.geometry import Fit, to_picture

_log = logging.getLogger(__name__)
_STEPS = np.array([100, 100, 100, 100, 1e5, 1])  # to which each column is rounded


class Service:
    def __init__(
        self, settings: HttpSettings, control: Control, arena: Arena, metrics: Metrics
    ) -> None:
        self.settings, self.metrics, self._control = settings, metrics, control
        self.admission, self.borrower, self.suspects = (
            Admission(settings),
            PixelBorrower(control),
            Suspects(),
        )
        self.dispatcher = Dispatcher(
            arena, self._on_link, self._on_crash, metrics.batch_size.observe
        )
        self._pictures = Pictures(settings, self.borrower, self.suspects, arena.size)
        self.whole = self.draining = False

    @property
    def ready(self) -> bool:
        return self.whole and self.dispatcher.link_count > 0 and not self.draining

    def catalog(self) -> Catalog:
        self.dispatcher.require_link()
        return self._catalog

    async def detect(
        self, images: Sequence[bytes], model: CatalogModel, parameters: bytes
    ) -> list[dict[str, Any]]:
        """One entry of the reply's `images` for each. One bad image fails them all."""
        if len(images) == 1:
            return [await self._detect_one(images[0], model, parameters)]

        async def numbered(number: int, image: bytes) -> dict[str, Any]:
            try:
                return await self._detect_one(image, model, parameters)
            except Refusal as error:
                raise Refusal(error.code, f"Image {number}: {error}") from None

        tasks = [asyncio.ensure_future(numbered(*each)) for each in enumerate(images, 1)]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def _detect_one(
        self, image: bytes, model: CatalogModel, parameters: bytes
    ) -> dict[str, Any]:
        start = time.monotonic()
        for on_cpu in (False, True):  # libjpeg takes some files that nvJPEG refuses.
            job = await self._pictures.prepare(image, model, parameters, on_cpu)
            prepared = time.monotonic()
            rows, batch_seconds, inference = await self.dispatcher.run(job)
            if rows is not None:
                break
        assert rows is not None
        answered = time.monotonic()
        results = _results(rows, job.fit, model.description.class_names)
        decode, preprocess = prepared - start, max(batch_seconds - inference, 0)
        postprocess, stages = time.monotonic() - answered, self.metrics.stages
        stages["decode"].observe(decode)
        stages["queue"].observe(max(answered - prepared - batch_seconds, 0))
        stages["preprocess"].observe(preprocess)
        stages["inference"].observe(inference)
        stages["postprocess"].observe(postprocess)
        self.metrics.images["cpu" if job.jpeg_orientation is None else "nvjpeg"].add()
        speed = {
            "preprocess": round((decode + preprocess) * 1000, 3),
            "inference": round(inference * 1000, 3),
            "postprocess": round(postprocess * 1000, 3),
        }
        return {"shape": (job.fit.height, job.fit.width), "results": results, "speed": speed}

    def _on_link(self, info: BackendInfo) -> None:
        self._catalog, self.metrics.info = Catalog(info), info
        self._control.send("linked", count=self.dispatcher.link_count)

    def _on_crash(self, uploads: list[bytes]) -> None:
        self._control.send("linked", count=self.dispatcher.link_count)
        for size, sha256 in set(map(fingerprint, uploads)):
            _log.warning(
                "An image was in flight when the inference process ended", extra={"sha256": sha256}
            )
            self._control.send("suspect", size=size, sha256=sha256)


def _results(rows: np.ndarray, fit: Fit, names: Sequence[str]) -> list[dict[str, Any]]:
    table = np.rint(to_picture(rows, fit) * _STEPS) / _STEPS
    return [
        {
            "class": int(kind),
            "name": names[int(kind)],
            "confidence": confidence,
            "box": {"x1": x1, "y1": y1, "x2": x2, "y2": y2},
        }
        for x1, y1, x2, y2, confidence, kind in table.tolist()
    ]
