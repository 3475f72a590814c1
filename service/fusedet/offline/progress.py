"""Runs many files through a detector, with a progress bar, and goes on past bad ones."""

import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import closing

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from fusedet.core.errors import Refusal
from fusedet.offline.failures import Failures
from fusedet.offline.handlers import Finished
from fusedet.offline.runner import Runner
from fusedet.offline.sources import Item, Source, iter_items


def run_with_progress(
    sources: Sequence[Source],
    runner: Runner[Finished],
    failures: Failures,
    checkpoint: Callable[[], None] = lambda: None,
) -> Generator[tuple[Item, Finished], None, None]:
    """Yields each item with its result, and reports the items that fail.

    `checkpoint` is called at the points where an exception would leave no result half written.
    """
    console, total = Console(stderr=True), len(sources)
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
        progress.update(bar, total=(total := total + count))
        checkpoint()

    items = iter_items(sources, failures.report, add_work, runner.takes_frames)
    with progress, closing(runner.run(items)) as chunks:
        bar = progress.add_task("Detecting", total=total)
        for chunk in chunks:
            for item, outcome in chunk:
                if isinstance(outcome, Refusal):
                    failures.report(item.source.path, str(outcome))
                else:
                    yield item, outcome
            progress.advance(bar, len(chunk))
            checkpoint()
