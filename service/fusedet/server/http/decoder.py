"""Turns an uploaded file into a job: as it is for nvJPEG, or decoded on a thread."""

import asyncio
import functools
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from fusedet.ipc.channel import Job
from fusedet.ipc.pixel_budget import PixelBorrower
from fusedet.ipc.quarantine import Quarantine
from fusedet.pipeline.registry import CatalogModel
from fusedet.runtime.backend import MAX_JPEG_BYTES
from fusedet.runtime.local import fit_to_layout, prepare_image
from fusedet.server.settings import ServerSettings
from fusedet.spec.model import DetectorIO
from fusedet.vision.decoding import decode, open_image
from fusedet.vision.jpeg import read_plain_jpeg
from fusedet.vision.limits import check_size

_SMALL_PIXELS = 2_500_000  # Decoding these needs no loan.
_Result = TypeVar("_Result")


def pixel_job(pixels: np.ndarray, model: CatalogModel, parameters: bytes, upload: bytes) -> Job:
    assert isinstance(model.layout, DetectorIO)
    fit, parts, _, _ = prepare_image(model.layout, pixels)
    return Job(model.index, fit, parts, None, parameters, upload)


class Pictures:
    def __init__(
        self,
        settings: ServerSettings,
        borrower: PixelBorrower,
        suspects: Quarantine,
        arena_bytes: int,
    ) -> None:
        self._settings, self._borrower, self._suspects = settings, borrower, suspects
        self._max_jpeg_bytes = min(arena_bytes // 2, MAX_JPEG_BYTES)
        self._threads = ThreadPoolExecutor(settings.decode_threads, "decode")
        # A model's images wait here, so that a busy one cannot fill the threads' own queue.
        self._turns: defaultdict[int, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(2 * settings.decode_threads)
        )

    async def prepare(
        self, upload: bytes, model: CatalogModel, parameters: bytes, on_cpu: bool
    ) -> Job:
        layout, jpeg = model.layout, read_plain_jpeg(upload)
        assert isinstance(layout, DetectorIO)
        if jpeg:
            check_size(jpeg.width, jpeg.height, self._settings.max_pixels)
            if (
                not on_cpu
                and model.info.takes(jpeg, self._max_jpeg_bytes)
                and upload not in self._suspects
            ):
                fit = fit_to_layout(layout, jpeg.width, jpeg.height)
                return Job(model.index, fit, jpeg.parts, jpeg.orientation, parameters, upload)
        return await self.decode(
            upload, model, lambda pixels: pixel_job(pixels, model, parameters, upload)
        )

    async def decode(
        self, upload: bytes, model: CatalogModel, finish: Callable[[np.ndarray], _Result]
    ) -> _Result:
        """`finish` gets the upright pixels, on the thread and while they are still counted."""
        work = functools.partial(self._decode_up_to, upload, finish)
        async with self._turns[model.index]:
            result = await self._on_thread(functools.partial(work, _SMALL_PIXELS))
        if isinstance(result, int):
            give_back = await self._borrower.borrow(result)
            result = await self._on_thread(functools.partial(work, result), give_back)
        assert not isinstance(result, int)
        return result

    def _on_thread(
        self, work: Callable[[], _Result], afterwards: Callable[[], None] | None = None
    ) -> asyncio.Future[_Result]:
        """`afterwards` waits for the thread, which goes on even if the request is cancelled."""
        running, loop = self._threads.submit(work), asyncio.get_running_loop()
        if afterwards:
            running.add_done_callback(lambda _: loop.call_soon_threadsafe(afterwards))
        return asyncio.wrap_future(running)

    def _decode_up_to(
        self, upload: bytes, finish: Callable[[np.ndarray], _Result], allowed: int
    ) -> _Result | int:
        """Returns the image's number of pixels instead, if that is more than `allowed`."""
        image = open_image(upload, self._settings.max_pixels)
        if image.counted_pixels > allowed:
            return image.counted_pixels
        return finish(decode(image))
