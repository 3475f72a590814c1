"""Works through a long stream in chunks, several at once, and keeps its order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

_Given = TypeVar("_Given")
_Made = TypeVar("_Made")
_MAX_CHUNK_BYTES = 48 << 20


def in_chunks(
    stream: Iterable[_Given], most: int, image_of: Callable[[_Given], object]
) -> Iterator[list[_Given]]:
    """Shorter ones where the images are large arrays."""
    chunk: list[_Given] = []
    held = 0
    for each in stream:
        if isinstance(image := image_of(each), np.ndarray):
            held += image.nbytes
        chunk.append(each)
        if len(chunk) == most or held > _MAX_CHUNK_BYTES:
            yield chunk
            chunk, held = [], 0
    if chunk:
        yield chunk


def in_order(
    work: Callable[[_Given], _Made], chunks: Iterable[_Given], at_once: int
) -> Generator[_Made, None, None]:
    """Unlike `Executor.map`, it reads only a little ahead."""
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
