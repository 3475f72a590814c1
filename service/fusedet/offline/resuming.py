"""Reads back a listing that an earlier run began, to find what is left to do."""

import csv
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from fusedet.core.errors import FusedetError
from fusedet.offline.failures import shown
from fusedet.offline.listing_output import Framing
from fusedet.offline.sources import Source

Record = tuple[str, int | None]  # a listing's name for a file, and a frame of it


class _Lines(Iterator[str]):
    """The whole lines between a listing's head and foot."""

    def __init__(self, lines: Iterator[bytes], framing: Framing) -> None:
        self._lines, self._framing = lines, framing
        self._read = self.end = len(framing.head)
        self.number = framing.head.count(b"\n")
        self.is_torn = False

    def __next__(self) -> str:
        line = next(self._lines)
        self.number += 1
        if not line.endswith(b"\n"):
            self.is_torn = True
            raise StopIteration
        if self._framing.foot and line in self._framing.foot.splitlines(keepends=True):
            return next(self)
        text = line.rstrip(self._framing.between)
        self.end, self._read = self._read + len(text), self._read + len(line)
        return text.decode()


def read_back(
    output: Path,
    framing: Framing,
    records_in: Callable[[Iterator[str]], Iterator[Record]],
    sources: Sequence[Source],
    labels: Sequence[str],
) -> tuple[list[Source], int]:
    """The sources that are left, and where the results to keep end.

    A run writes one source after another, so only the last can be unfinished. That one goes first,
    which keeps this true after any number of interruptions.
    """
    known, seen = set(labels), set()
    last: Record = "", None
    start = end = 0  # of the last image's or frame's rows
    with output.open("rb") as file:
        if file.read(len(framing.head)) != framing.head:
            raise _cannot_resume(output, "it has another format, or another program has saved it")
        lines = _Lines(file, framing)
        try:
            for record in records_in(lines):
                if record != last:
                    last, start = record, end
                    seen.add(record[0])
                end = lines.end
        except (ValueError, LookupError, TypeError, csv.Error):
            if not lines.is_torn:
                raise _cannot_resume(output, f"line {lines.number} is not in this format") from None
    if known.isdisjoint(seen) and (seen or lines.is_torn):
        raise _cannot_resume(output, "it has no results for these inputs")
    label, frame = last
    again = lines.is_torn and label in known  # The torn line may have been one of its rows.
    left = [source for source, name in zip(sources, labels, strict=True) if name not in seen]
    if label in known and (again or frame is not None):
        first_frame = 0 if frame is None else frame + (not again)
        left.insert(0, sources[labels.index(label)]._replace(first_frame=first_frame))
    return left, start if again else end


def _cannot_resume(output: Path, cause: str) -> FusedetError:
    return FusedetError(
        f"Cannot resume {shown(str(output))}: {cause}. "
        "Give the first run's inputs and options, or start again with --overwrite."
    )
