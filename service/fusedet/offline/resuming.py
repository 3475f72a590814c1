"""Reads an earlier run's output file, to find which inputs remain."""

import csv
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from fusedet.core.errors import FusedetError
from fusedet.offline.failures import printable
from fusedet.offline.listing_output import Framing
from fusedet.offline.sources import Source

Record = tuple[str, int | None]  # a source's key, and a frame number if it is a video


class _Lines(Iterator[str]):
    """Iterates over the complete lines between a file's head and foot."""

    def __init__(self, lines: Iterator[bytes], framing: Framing) -> None:
        self._lines, self._framing = lines, framing
        self._read = self.end = len(framing.head)
        self.number = framing.head.count(b"\n")
        self.is_truncated = False

    def __next__(self) -> str:
        line = next(self._lines)
        self.number += 1
        if not line.endswith(b"\n"):
            self.is_truncated = True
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
    keys: Sequence[str],
) -> tuple[list[Source], int]:
    """Returns the sources that remain, and the offset at which the results to keep end.

    A run writes one source after another, so only the last can be unfinished. That source is
    resumed first, which keeps this true after any number of interruptions.
    """
    known, seen = set(keys), set()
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
            if not lines.is_truncated:
                raise _cannot_resume(output, f"line {lines.number} is not in this format") from None
    if known.isdisjoint(seen) and (seen or lines.is_truncated):
        raise _cannot_resume(output, "it has no results for these inputs")
    key, frame = last
    redo_last = lines.is_truncated and key in known  # The cut line may belong to that source.
    remaining = [source for source, name in zip(sources, keys, strict=True) if name not in seen]
    if key in known and (redo_last or frame is not None):
        first_frame = 0 if frame is None else frame + (not redo_last)
        remaining.insert(0, sources[keys.index(key)]._replace(first_frame=first_frame))
    return remaining, start if redo_last else end


def _cannot_resume(output: Path, cause: str) -> FusedetError:
    return FusedetError(
        f"Cannot resume {printable(str(output))}: {cause}. "
        "Give the first run's inputs and options, or start again with --overwrite."
    )
