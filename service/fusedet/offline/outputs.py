"""Stops `fusedet detect` from overwriting its inputs, and explains failures to write."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from fusedet.core.errors import FusedetError
from fusedet.offline.failures import printable
from fusedet.offline.handlers import OutputFormat
from fusedet.offline.sources import OUTPUT_MARKER, Search, find_sources
from fusedet.repository.files import NO_SPACE, writing_to

_MARKER_TEXT = "fusedet detect wrote this folder, and passes over it when it searches for inputs.\n"


def check_output(
    output: Path,
    kind: str,
    format_type: type[OutputFormat],
    named: Sequence[str],
    inputs: Sequence[str],
    may_hold_files: bool,
) -> None:
    """Raises if the output is of the wrong kind, or if writing it would lose files.

    `named` holds the paths that the user typed, and `inputs` every file that will be read.
    """
    is_folder = bool(format_type.suffixes)
    with explaining_failure(output):
        if not output.exists() or (not is_folder and (output.is_char_device() or output.is_fifo())):
            return
        if output.is_dir() != is_folder:
            wanted = "folder" if is_folder else "file"
            raise FusedetError(f"--format {kind} writes a {wanted}, but {output} is not one.")
        for path in named if format_type.draws else ():
            if Path(os.path.realpath(path)).is_relative_to(output.resolve()):
                raise _would_be_lost(output, path)
        _refuse_shared_files(inputs, output, format_type.suffixes)
        if not may_hold_files and _holds_something(output):
            raise FusedetError(
                f"{output} is not empty. Choose another, or add --overwrite or --resume."
            )


def mark_if_searched(output: Path, search: Search) -> None:
    """Marks an output folder inside an input folder, so that later runs skip its copies."""
    if any(str(each) in search.folders for each in _folders_above(output)):
        with writing_to(output):
            (output / OUTPUT_MARKER).write_text(_MARKER_TEXT)


@contextmanager
def explaining_failure(target: object) -> Iterator[None]:
    """Turns an OSError from writing to `target` into a message for the user."""
    try:
        yield
    except BrokenPipeError:
        raise  # as after `| head`, for which click exits quietly
    except OSError as error:
        is_full = error.errno in NO_SPACE
        fix = "Free some space there" if is_full else "Make it writable, or choose another output"
        raise FusedetError(
            f"Cannot write to {printable(str(target))}: {error.strerror}. {fix}."
        ) from error


def write_all(file: BinaryIO, content: bytes) -> None:
    """Loops, since an unbuffered write may be partial and fail only at the next call."""
    while content:
        content = content[file.write(content) :]


def _refuse_shared_files(inputs: Sequence[str], output: Path, suffixes: tuple[str, ...]) -> None:
    """Raises if an input is in the output. Compares inodes, to catch hard and soft links."""
    held = find_sources([str(output)], lambda *_: None, Search(suffixes, skips_outputs=False))
    at_risk = {identity for each in held if (identity := _identity(each.path))}
    for path in inputs if at_risk else ():
        if _identity(path) in at_risk:
            raise _would_be_lost(output, path)


def _holds_something(output: Path) -> bool:
    if output.is_dir():
        return any(each.name != OUTPUT_MARKER for each in output.iterdir())
    return output.stat().st_size > 0


def _folders_above(output: Path) -> list[Path]:
    """The output's parents, with and without following it, since it may be a symbolic link."""
    beside = Path(os.path.realpath(output.parent), output.name)
    return [*Path(os.path.realpath(output)).parents, *beside.parents]


def _identity(path: str) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_dev, status.st_ino
    return None


def _would_be_lost(output: Path, path: str) -> FusedetError:
    return FusedetError(
        f"{printable(str(output))} holds the input {printable(path)}, which would be lost. "
        "Choose another output."
    )
