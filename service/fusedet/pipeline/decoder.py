"""Where the pipeline's work on the CPU runs."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

import numpy as np

from fusedet.core.errors import Refusal, or_refusal
from fusedet.spec.model import ModelKey
from fusedet.vision.decoding import decode_file
from fusedet.vision.frames import GpuFrame, pixels_of
from fusedet.vision.limits import MAX_MEGAPIXELS

_Made = TypeVar("_Made")
Loaded = bytes | np.ndarray | GpuFrame  # an image file, upright RGB pixels, or a video's frame


class Decoder(Protocol):
    max_pixels: int  # for an image

    async def decode(
        self, model: ModelKey, images: Sequence[Loaded], finish: Callable[[np.ndarray], _Made]
    ) -> list[_Made | Refusal]:
        """Calls `finish` on each image's upright pixels. A bad image gives a Refusal instead."""

    async def run(self, work: Callable[[], _Made]) -> _Made:
        """Runs other slow work, without blocking an event loop that serves requests."""


class BlockingDecoder:
    """A `Decoder` that never suspends, for callers who can wait."""

    max_pixels = MAX_MEGAPIXELS * 10**6

    def __init__(self, threads: int) -> None:
        self._threads = ThreadPoolExecutor(threads, "decode")

    async def decode(
        self, model: ModelKey, images: Sequence[Loaded], finish: Callable[[np.ndarray], _Made]
    ) -> list[_Made | Refusal]:
        def work(image: Loaded) -> _Made:
            if isinstance(image, bytes):
                return finish(decode_file(image, self.max_pixels))
            return finish(pixels_of(image))

        each = functools.partial(or_refusal, work)
        return list(self._threads.map(each, images) if len(images) > 1 else map(each, images))

    async def run(self, work: Callable[[], _Made]) -> _Made:
        return work()

    def close(self) -> None:
        self._threads.shutdown()
