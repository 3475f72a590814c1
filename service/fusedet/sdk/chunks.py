"""Works through a long stream in chunks, several at once, and keeps its order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from fusedet.vision.frames import GpuFrame

_Given = TypeVar("_Given")
_Made = TypeVar("_Made")
_MAX_CHUNK_BYTES = 48 << 20
# NVDEC runs only one frame ahead, so it idles while a long chunk is being tracked and written.
# With shorter chunks than this gives, a slow core cannot keep up with the calls to the model.
_GPU_FRAME_WEIGHT = 3


def in_chunks(
    stream: Iterable[_Given], size: int, image_of: Callable[[_Given], object]
) -> Iterator[list[_Given]]:
    """Chunks of `size` items, or fewer where the images are large arrays or frames."""
    chunk: list[_Given] = []
    held = 0
    for each in stream:
        if isinstance(image := image_of(each), np.ndarray):
            held += image.nbytes
        elif isinstance(image, GpuFrame):
            held += image.nbytes * _GPU_FRAME_WEIGHT
        chunk.append(each)
        if len(chunk) == size or held > _MAX_CHUNK_BYTES:
            yield chunk
            chunk, held = [], 0
    if chunk:
        yield chunk


def in_order(
    work: Callable[[_Given], _Made], chunks: Iterable[_Given], at_once: int
) -> Generator[_Made, None, None]:
    """Like `ThreadPoolExecutor.map`, but it reads only a few chunks ahead."""
    running: deque[Future[_Made]] = deque()
    threads = ThreadPoolExecutor(at_once, "fusedet")
    try:
        for chunk in chunks:
            running.append(threads.submit(work, chunk))
            while running and (running[0].done() or len(running) > 2 * at_once):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        threads.shutdown(cancel_futures=True)


def read_ahead(chunks: Iterator[list[_Given]], count: int) -> Generator[list[_Given], None, None]:
    """Takes up to `count` chunks on another thread, while the caller works on an earlier one."""
    thread = ThreadPoolExecutor(1, "fusedet-read")
    try:
        coming = deque(thread.submit(next, chunks, None) for _ in range(count))
        while (chunk := coming.popleft().result()) is not None:
            coming.append(thread.submit(next, chunks, None))
            yield chunk
    finally:
        thread.shutdown(cancel_futures=True)
