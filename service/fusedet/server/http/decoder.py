"""Decodes uploads on threads, within the memory that all HTTP processes may use together."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar, cast

import numpy as np

from fusedet.core.errors import Refusal, or_refusal
from fusedet.ipc.pixel_budget import PixelBudgetClient
from fusedet.pipeline.decoder import Loaded
from fusedet.server.settings import ServerSettings
from fusedet.spec.model import ModelKey
from fusedet.vision.decoding import decode, open_image
from fusedet.vision.frames import pixels_of

_MAX_PIXELS_WITHOUT_RESERVATION = 2_500_000
_Made = TypeVar("_Made")


class _NeedsPixels(NamedTuple):
    pixels: int


class BudgetedDecoder:
    """A `Decoder` for an event loop."""

    def __init__(self, settings: ServerSettings, budget: PixelBudgetClient) -> None:
        self.max_pixels, self._budget = settings.max_pixels, budget
        self._threads = ThreadPoolExecutor(settings.decode_threads, "decode")
        # A model's images wait here, so that a busy one cannot fill the threads' own queue.
        self._turns: defaultdict[ModelKey, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(2 * settings.decode_threads)
        )

    async def decode(
        self, model: ModelKey, images: Sequence[Loaded], finish: Callable[[np.ndarray], _Made]
    ) -> list[_Made | Refusal]:
        return [await self._decode_one(model, image, finish) for image in images]

    async def run(self, work: Callable[[], _Made]) -> _Made:
        return await asyncio.to_thread(work)

    async def _decode_one(
        self, model: ModelKey, image: Loaded, finish: Callable[[np.ndarray], _Made]
    ) -> _Made | Refusal:
        def work(allowed: int) -> _Made | _NeedsPixels:
            if not isinstance(image, bytes):
                return finish(pixels_of(image))
            opened = open_image(image, self.max_pixels)
            if opened.budget_pixels > allowed:
                return _NeedsPixels(opened.budget_pixels)
            return finish(decode(opened))

        async with self._turns[model]:
            running = self._threads.submit(or_refusal, work, _MAX_PIXELS_WITHOUT_RESERVATION)
            result = await asyncio.wrap_future(running)
        if isinstance(result, _NeedsPixels):
            release, loop = await self._budget.reserve(result.pixels), asyncio.get_running_loop()
            running = self._threads.submit(or_refusal, work, result.pixels)
            # The thread goes on even if the request is cancelled, so it does the releasing.
            running.add_done_callback(lambda _: loop.call_soon_threadsafe(release))
            result = await asyncio.wrap_future(running)
        return cast("_Made | Refusal", result)
