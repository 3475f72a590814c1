"""Notices changed files, for --watch.

It polls, since inotify misses changes on network volumes, which is where pods share their models.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

_POLL_SECONDS, _QUIET_POLLS = 0.5, 4
_FOLDER_DEPTH = 3  # models, a model's folder, and a folder that transformers saved in it
_Listing = dict[Path, set[tuple[str, int, int, int]]]


class Watcher:
    def __init__(self, paths: Callable[[], Sequence[Path]]) -> None:
        """Create it before the files are first read, so that no change is missed."""
        self._paths = paths
        self._seen = self._list()

    def start(self, on_change: Callable[[], None]) -> None:
        self._seen = self._list() | self._seen
        threading.Thread(target=self._run, args=[on_change], name="watch", daemon=True).start()

    def _run(self, on_change: Callable[[], None]) -> None:
        """Waits until the files have stopped changing, since they may still be being copied."""
        quiet = _QUIET_POLLS
        while True:
            time.sleep(_POLL_SECONDS)
            before, self._seen = self._seen, self._list()
            if any(before.get(path, files) != files for path, files in self._seen.items()):
                quiet = 0
            elif (quiet := quiet + 1) == _QUIET_POLLS:
                on_change()

    def _list(self) -> _Listing:
        return {path: set(_files(path, _FOLDER_DEPTH)) for path in self._paths()}


def _files(path: Path, depth: int) -> Iterator[tuple[str, int, int, int]]:
    """Follows links, which Kubernetes swaps. Plans are left out, since the server writes them."""
    with suppress(OSError):
        if not path.is_dir():
            status = path.stat()
            yield str(path), status.st_ino, status.st_size, status.st_mtime_ns
        elif depth:
            for name in os.listdir(path):
                if name != "plans" and not name.startswith("."):
                    yield from _files(path / name, depth - 1)
