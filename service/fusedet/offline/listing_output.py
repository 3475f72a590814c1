"""Writes results to one file or stream, and leaves no partial result however the run ends."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fusedet.offline.outputs import explaining_failure, write_all
from fusedet.repository.files import writing_atomically

_BATCH_SECONDS = 0.2  # A system call for each image would slow a GPU's run.


class Framing(NamedTuple):
    """The bytes that a format puts before, between and after its results."""

    head: bytes = b""
    between: bytes = b""
    foot: bytes = b""


def write_listing(
    pieces: Iterator[bytes], framing: Framing, output: Path | None, kept: int | None = None
) -> None:
    """Writes to `output` or standard output. To resume, `kept` is the offset to append at."""
    if output is None:
        with explaining_failure("standard output"):
            _to_stream(pieces, framing, _print)
        return
    with explaining_failure(output):
        if output.exists() and not output.is_file():
            with output.open("wb", buffering=0) as file:
                _to_stream(pieces, framing, lambda batch: write_all(file, batch))
        elif kept is None and output.exists() and output.stat().st_size:
            _replace(pieces, framing, output)
        else:
            _append(pieces, framing, output, kept or 0)


def _batches(pieces: Iterator[bytes], framing: Framing, begun: bool = False) -> Iterator[bytes]:
    """Joins results into batches, and yields the pending batch before any exception.

    The first batch starts with the format's head, unless the output has already `begun`.
    """
    before = framing.between if begun else framing.head
    batch: list[bytes] = []
    due = 0.0
    try:
        for piece in pieces:
            if piece:
                batch.append(piece)
            if batch and (now := time.monotonic()) >= due:
                joined, batch = before + framing.between.join(batch), []
                before, begun, due = framing.between, True, now + _BATCH_SECONDS
                yield joined
    except (Exception, KeyboardInterrupt):
        if batch:
            yield before + framing.between.join(batch)
        raise
    if batch:
        yield before + framing.between.join(batch)
    elif not begun:
        yield framing.head


def _print(batch: bytes) -> None:
    sys.stdout.write(batch.decode())  # The progress bar makes room only for text writes.
    sys.stdout.flush()


def _to_stream(pieces: Iterator[bytes], framing: Framing, write: Callable[[bytes], object]) -> None:
    begun = False
    try:
        for batch in _batches(pieces, framing):
            write(batch)
            begun = True
    finally:
        if begun:
            write(framing.foot)


def _replace(pieces: Iterator[bytes], framing: Framing, output: Path) -> None:
    """Replaces a file. An error keeps the old results, and Ctrl-C keeps any new ones."""
    stopped = None
    with writing_atomically(output) as file:
        try:
            _to_stream(pieces, framing, file.write)
        except KeyboardInterrupt as interrupt:
            if not file.tell():
                raise
            stopped = interrupt
    if stopped:
        raise stopped


def _append(pieces: Iterator[bytes], framing: Framing, output: Path, end: int) -> None:
    """Appends in place and ends each batch with the foot, so a killed run leaves a valid file."""
    with ExitStack() as stack:
        file = None
        for batch in _batches(pieces, framing, begun=end > 0):
            file = file or stack.enter_context(_opened_at(output, end))
            try:
                _write_at(file, end, batch + framing.foot)
            except OSError:
                with suppress(OSError):
                    _write_at(file, end, framing.foot if end else b"")
                raise
            end += len(batch)
        file = file or stack.enter_context(_opened_at(output, end))
        _write_at(file, end, framing.foot)
        os.fsync(file.fileno())


def _opened_at(output: Path, end: int) -> BinaryIO:
    output.parent.mkdir(parents=True, exist_ok=True)
    return output.open("r+b" if end else "wb", buffering=0)


def _write_at(file: BinaryIO, end: int, content: bytes) -> None:
    file.seek(end)
    write_all(file, content)
    file.truncate()
