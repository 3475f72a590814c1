"""Turns an uploaded file into a job: as it is for nvJPEG, or decoded on a thread."""

import asyncio
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fusedet.api.catalog import CatalogModel
from fusedet.api.settings import HttpSettings
from fusedet.contract import Layout
from fusedet.errors import Refusal
from fusedet.runtime.backend import MAX_JPEG_BYTES
from fusedet.scheduling.link import Job
from fusedet.scheduling.pixel_budget import PixelBorrower
from fusedet.scheduling.suspects import Suspects
from fusedet.vision.decoding import decode, decode_plain_jpeg, open_picture
from fusedet.vision.geometry import Fit, fit_picture
from fusedet.vision.jpeg import PlainJpeg, read_plain_jpeg
from fusedet.vision.letterbox import resize_to_fit

_SMALL_PIXELS = 2_500_000  # Decoding these needs no loan.
_LONGEST_HARDWARE_SIDE, _SHORTEST_HARDWARE_SIDE = 16384, 16
_Decoded = tuple[Fit, np.ndarray]


class Pictures:
    def __init__(
        self, settings: HttpSettings, borrower: PixelBorrower, suspects: Suspects, arena_bytes: int
    ) -> None:
        self._settings, self._borrower, self._suspects = settings, borrower, suspects
        self._most_jpeg_bytes = min(arena_bytes // 2, MAX_JPEG_BYTES)
        self._threads = ThreadPoolExecutor(settings.decode_threads, "decode")

    async def prepare(
        self, upload: bytes, model: CatalogModel, parameters: bytes, on_cpu: bool
    ) -> Job:
        layout, jpeg = model.layout, read_plain_jpeg(upload)
        if jpeg:
            self._check_size(jpeg.width, jpeg.height)
            if not on_cpu and self._suits_hardware(jpeg, model) and upload not in self._suspects:
                fit = fit_picture(jpeg.width, jpeg.height, layout.width, layout.height)
                return Job(model.index, fit, jpeg.parts, jpeg.orientation, parameters, upload)
        fit, pixels = await self._decode(upload, jpeg, layout)
        return Job(model.index, fit, [pixels.reshape(-1).data], None, parameters, upload)

    def _suits_hardware(self, jpeg: PlainJpeg, model: CatalogModel) -> bool:
        return (
            jpeg.width * jpeg.height <= model.info.max_jpeg_pixels
            and _SHORTEST_HARDWARE_SIDE <= jpeg.width <= _LONGEST_HARDWARE_SIDE
            and _SHORTEST_HARDWARE_SIDE <= jpeg.height <= _LONGEST_HARDWARE_SIDE
            and len(jpeg.parts[0]) + len(jpeg.parts[1]) <= self._most_jpeg_bytes
        )

    async def _decode(self, upload: bytes, jpeg: PlainJpeg | None, layout: Layout) -> _Decoded:
        work = functools.partial(self._decode_up_to, upload, jpeg, layout)
        result = await self._on_thread(functools.partial(work, _SMALL_PIXELS))
        if isinstance(result, int):
            give_back = await self._borrower.borrow(result)
            result = await self._on_thread(functools.partial(work, result), give_back)
        assert not isinstance(result, int)
        return result

    def _on_thread(
        self, work: Callable[[], _Decoded | int], afterwards: Callable[[], None] | None = None
    ) -> asyncio.Future[_Decoded | int]:
        """`afterwards` waits for the thread, which goes on even if the request is cancelled."""
        running, loop = self._threads.submit(work), asyncio.get_running_loop()
        if afterwards:
            running.add_done_callback(lambda _: loop.call_soon_threadsafe(afterwards))
        return asyncio.wrap_future(running)

    def _decode_up_to(
        self, upload: bytes, jpeg: PlainJpeg | None, layout: Layout, allowed: int
    ) -> _Decoded | int:
        """Returns the picture's number of pixels instead, if that is more than `allowed`."""
        if jpeg:
            if jpeg.width * jpeg.height > allowed:
                return jpeg.width * jpeg.height
            pixels = decode_plain_jpeg(upload, jpeg.orientation)
        else:
            picture = open_picture(upload)
            self._check_size(*picture.size)
            if picture.width * picture.height > allowed:
                return picture.width * picture.height
            pixels = decode(picture)
        fit = fit_picture(pixels.shape[1], pixels.shape[0], layout.width, layout.height)
        return fit, np.ascontiguousarray(resize_to_fit(pixels, fit))

    def _check_size(self, width: int, height: int) -> None:
        if width * height > self._settings.max_pixels:
            raise Refusal(
                "image_too_large",
                f"The image is {width} x {height}, over {self._settings.max_megapixels:g} "
                "megapixels (--max-megapixels). Scale it down.",
            )
