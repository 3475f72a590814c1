"""fusedet detect"""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fusedet.cli.detecting import detecting_options
from fusedet.errors import FusedetError

if TYPE_CHECKING:
    from fusedet.library.detecting import Detecting

_FOLDER_FORMATS = ("yolo", "annotated")
_BY_SUFFIX = {".jsonl": "jsonl", ".json": "coco"}


@click.command()
@click.argument("paths", metavar="FILE|FOLDER...", nargs=-1, required=True)
@click.option(
    "--format",
    "kind",
    type=click.Choice(["table", "jsonl", "coco", *_FOLDER_FORMATS]),
    help="[default: table, or as --output ends: .jsonl, or .json for coco]",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help="A file; or for yolo and annotated, a folder.",
)
@click.option("--overwrite", is_flag=True, help="Replace what --output already holds.")
@detecting_options
def detect(
    paths: tuple[str, ...],
    kind: str | None,
    output: Path | None,
    overwrite: bool,
    open_detecting: Callable[[], "Detecting"],
    parameters: dict[str, Any],
) -> None:
    """Detect in images, folders and videos.

    A file that cannot be read is reported, the rest go on, and the exit status is then 1.
    """
    from fusedet.offline.crew import Crew, helpers_for
    from fusedet.offline.failures import Failures
    from fusedet.offline.formats import FORMATS
    from fusedet.offline.running import detect_in
    from fusedet.offline.sources import find_sources

    kind = kind or _BY_SUFFIX.get(output.suffix if output else "", "table")
    _check_output(paths, kind, output, overwrite)
    failures, count = Failures(), 0
    if not (sources := find_sources(paths, failures.report)):
        raise SystemExit(1)

    def counted(results: Iterator[Any]) -> Iterator[Any]:
        nonlocal count
        for result in results:
            count += 1
            yield result

    format_type = FORMATS[kind]
    with helpers_for(len(sources), format_type.draws) as helpers, open_detecting() as detecting:
        gc.freeze()  # or collections would walk the model and the list of files again and again
        task, start = format_type(detecting.class_names, output), time.monotonic()
        crew = Crew(task, detecting, parameters, helpers)
        with closing(detect_in(sources, crew, failures)) as results:
            task.write(counted(results))
        seconds = time.monotonic() - start
    unread = f"; {failures.count} could not be read" if failures.count else ""
    click.echo(
        f"{count:,} done in {seconds:.1f} s, {count / seconds:,.0f} a second{unread}.", err=True
    )
    raise SystemExit(int(failures.count > 0))


def _check_output(paths: tuple[str, ...], kind: str, output: Path | None, overwrite: bool) -> None:
    is_folder = kind in _FOLDER_FORMATS
    if output is None:
        if is_folder:
            raise click.UsageError(f"--format {kind} needs a folder. Name one with --output.")
        return
    if not output.exists() or output.is_char_device() or output.is_fifo():
        return
    if output.is_dir() != is_folder:
        raise FusedetError(
            f"--format {kind} writes a {'folder' if is_folder else 'file'}, but {output} is none."
        )
    real = output.resolve()
    if kind != "yolo" and any(Path(path).resolve().is_relative_to(real) for path in paths):
        raise FusedetError(f"{output} holds the input, which would be lost. Choose another output.")
    if not overwrite and (any(output.iterdir()) if is_folder else output.stat().st_size):
        raise FusedetError(f"{output} is not empty. Choose another, or add --overwrite.")
