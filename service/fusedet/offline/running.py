"""Runs many files through a detector, with a progress bar, and goes on past bad ones."""

import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from fusedet.errors import Refusal
from fusedet.library.detecting import Detecting, outcomes_of
from fusedet.library.detections import Detections
from fusedet.library.images import Image
from fusedet.offline.sources import Item, Source, items_of


class Failures:
    def __init__(self) -> None:
        self.count = 0

    def report(self, path: str, problem: str) -> None:
        self.count += 1
        print(f"{shown(path)}: {shown(problem)}", file=sys.stderr)


def shown(text: str) -> str:
    """So that no file or class name can act on a terminal."""
    return text if text.isprintable() else ascii(text)[1:-1]


def detect_in(
    sources: Sequence[Source], detecting: Detecting, options: Mapping[str, Any], failures: Failures
) -> Iterator[tuple[Item, Detections]]:
    console, total, waiting = Console(stderr=True), len(sources), deque[Item]()
    progress = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not console.is_terminal,
    )

    def add_work(count: int) -> None:
        nonlocal total
        progress.update(task, total=(total := total + count))

    def images() -> Iterator[Image]:
        for item in items_of(sources, failures.report, add_work):
            waiting.append(item)
            yield item.source.path if item.pixels is None else item.pixels

    with progress:
        task = progress.add_task("Detecting", total=total)
        for outcome in outcomes_of(detecting, images(), options):
            item = waiting.popleft()
            if isinstance(outcome, Refusal):
                failures.report(item.source.path, str(outcome))
            else:
                yield item, outcome
            if not progress.disable:
                progress.advance(task)
