"""Spreads files over helper processes: one interpreter cannot read as many as a GPU takes."""

import queue
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from fusedet.library.detecting import Detecting, Outcome, Pace
from fusedet.library.images import Image
from fusedet.offline.helper_process import Helper
from fusedet.scheduling.machine import usable_cores

_FEWEST_FILES, _FEWEST_CORES = 5000, 4  # Fewer files are done before a helper has started.
_MOST_HELPERS = 12


@contextmanager
def helpers_for(files: int) -> Iterator[list[Helper]]:
    """They take a second to start, so enter this before the model is loaded."""
    cores = usable_cores()
    worthwhile = files >= _FEWEST_FILES and cores >= _FEWEST_CORES
    helpers = [Helper() for _ in range(min(cores, _MOST_HELPERS) if worthwhile else 0)]
    try:
        yield helpers
    finally:
        _dismiss(helpers)


def helped_by(helpers: Sequence[Helper], detecting: Detecting) -> Detecting:
    """Dismisses those that `detecting` has no work for. The CPU backend needs none."""
    if not helpers:
        return detecting
    pace = detecting._pace()
    wanted = pace.at_once if pace.on_gpu else 0
    _dismiss(helpers[wanted:])
    return _Helped(detecting, helpers[:wanted]) if wanted else detecting


def _dismiss(helpers: Sequence[Helper]) -> None:
    for helper in helpers:
        helper.process.kill()
    for helper in helpers:
        helper.process.wait()


class _Helped(Detecting):
    """Gives what `detecting` gives, which does the work itself until the helpers are ready."""

    def __init__(self, detecting: Detecting, helpers: Sequence[Helper]) -> None:
        self._detecting = detecting
        self._idle: queue.SimpleQueue[Helper] = queue.SimpleQueue()
        for helper in helpers:
            helper.assign(detecting._errand())
            self._idle.put(helper)

    def _pace(self) -> Pace:
        return self._detecting._pace()

    def _detect_chunk(self, images: list[Image], options: Mapping[str, Any]) -> list[Outcome]:
        helper = self._idle.get()
        try:
            if all(isinstance(image, str) for image in images) and helper.is_ready():
                return helper.detect_chunk(images, options)
            return self._detecting._detect_chunk(images, options)
        finally:
            self._idle.put(helper)
