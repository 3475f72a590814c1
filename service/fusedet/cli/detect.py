"""fusedet detect"""

import gc
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fusedet.cli import options
from fusedet.cli.detector_options import detector_options
from fusedet.offline.failures import Failures, printable
from fusedet.offline.stopping import Stop, stopping_on_signals
from fusedet.tasks.classify import ClassifyParams

if TYPE_CHECKING:
    from fusedet.offline.sources import Search
    from fusedet.sdk.base import BaseDetector

_FOLDER_FORMATS = ("yolo", "annotated")
_BY_SUFFIX = {".jsonl": "jsonl", ".json": "coco"}
_SUGGESTED_BY_SUFFIX = {**_BY_SUFFIX, ".ndjson": "jsonl", ".csv": "csv"}
_MAX_KINDS_NAMED = 5


@click.command()
@click.argument("paths", metavar="FILE|FOLDER...", nargs=-1, required=True)
@click.option(
    "--format",
    "kind",
    type=click.Choice(["table", "jsonl", "csv", "coco", "mot", *_FOLDER_FORMATS]),
    help="[default: table, or as --output ends: .jsonl, or .json for coco]",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help="A file; or for yolo and annotated, a folder.",
)
@click.option(
    "--track",
    is_flag=True,
    help="Give each object an id that lasts through a video, or through a folder of frames.",
)
@click.option("--overwrite", is_flag=True, help="Replace what --output already holds.")
@click.option("--resume", is_flag=True, help="Keep what --output holds, and do only the rest.")
@options.font
@options.all_of(options.options_for(ClassifyParams, as_settings=False))
@detector_options
def detect(
    paths: tuple[str, ...],
    kind: str | None,
    output: Path | None,
    track: bool,
    overwrite: bool,
    resume: bool,
    font: Path | None,
    top_k: int | None,
    open_detector: Callable[[], "BaseDetector"],
    parameters: dict[str, Any],
) -> None:
    """Detect in images, folders and videos.

    A file that cannot be read is reported, the rest go on, and the exit status is then 1.
    Ctrl-C keeps the results that are finished.
    """
    kind = kind or _BY_SUFFIX.get(output.suffix if output else "", "table")
    track = track or kind == "mot"
    _check_options(kind, output, track, overwrite, resume)
    with stopping_on_signals() as stop:
        run = _Run(kind, output, track, stop)
        try:
            run.detect(paths, overwrite, resume, open_detector, {**parameters, "top_k": top_k})
        except KeyboardInterrupt:
            advice = " To go on, run it again with --resume." if run.can_resume() else ""
            if advice and overwrite and kind in _FOLDER_FORMATS:
                advice += " That would also keep any older files that were not yet replaced."
            click.echo(f"Stopped with {run.count:,} done.{advice}", err=True)
            raise SystemExit(128 + (stop.signal or signal.SIGINT)) from None
    raise SystemExit(int(run.failures.count > 0))


class _Run:
    def __init__(self, kind: str, output: Path | None, track: bool, stop: Stop) -> None:
        self._kind, self._output, self._track, self._stop = kind, output, track, stop
        self.failures, self.count = Failures(), 0

    def detect(
        self,
        paths: tuple[str, ...],
        overwrite: bool,
        resume: bool,
        open_detector: Callable[[], "BaseDetector"],
        parameters: dict[str, Any],
    ) -> None:
        from fusedet.offline.formats import FORMATS, format_for
        from fusedet.offline.outputs import check_output, mark_if_searched
        from fusedet.offline.progress import run_with_progress
        from fusedet.offline.runner import Runner, start_workers
        from fusedet.offline.sources import Search, find_sources
        from fusedet.offline.tracks import TrackingRunner, sequences_of

        output, format_type, search = self._output, FORMATS[self._kind], Search()
        sources = find_sources(paths, self.failures.report, search)
        if output:
            inputs = [*(source.path for source in sources), *_other_inputs()]
            check_output(output, self._kind, format_type, paths, inputs, overwrite or resume)
        if not sources:
            _report_skipped(search)
            return
        if self._track:
            sources = [source for sequence in sequences_of(sources) for source in sequence]
        shared_out = 0 if self._track else len(sources)  # One process must see every frame.
        with start_workers(shared_out, format_type.draws) as workers, open_detector() as detector:
            format_type = format_for(task := detector._task(), self._kind, self._track)
            if task.shapes == "masks":
                parameters = {**parameters, "masks": format_type.masks_for(parameters["masks"])}
            writer = format_type(detector.class_names, output)
            if self._track:
                writer.expect_track_ids()
            writer.plan(sources)
            if resume:
                total, sources = len(sources), writer.resume(sources)
                click.echo(f"Resuming with {len(sources):,} of {total:,} files.", err=True)
            if output and format_type.draws:
                mark_if_searched(output, search)
            gc.freeze()  # The collector would otherwise rescan the model and the list of files.
            start, self._stop.deferred = time.monotonic(), True
            with (
                TrackingRunner(writer, detector, parameters)
                if self._track
                else Runner(writer, detector, parameters, workers) as runner,
                closing(
                    run_with_progress(sources, runner, self.failures, self._stop.checkpoint)
                ) as results,
            ):
                writer.write(self._counted(results))
            seconds = time.monotonic() - start
        _report_skipped(search)
        unread = f"; {self.failures.count} could not be read" if self.failures.count else ""
        rate = self.count / seconds
        click.echo(
            f"{self.count:,} done in {seconds:.1f} s, {rate:,.0f} a second{unread}.", err=True
        )

    def can_resume(self) -> bool:
        return bool(self.count and self._output and not (self._track or _is_stream(self._output)))

    def _counted(self, results: Iterator[Any]) -> Iterator[Any]:
        for result in results:
            self.count += 1
            yield result


def _check_options(
    kind: str, output: Path | None, track: bool, overwrite: bool, resume: bool
) -> None:
    if resume and track:
        raise click.UsageError("Tracks cannot be resumed. Start again with --overwrite.")
    if output is None and kind in _FOLDER_FORMATS:
        raise click.UsageError(f"--format {kind} needs a folder. Name one with --output.")
    if resume and overwrite:
        raise click.UsageError("--resume keeps what --overwrite would replace. Give one of them.")
    if resume and (output is None or _is_stream(output)):
        raise click.UsageError("--resume reads the earlier results. Name them with --output.")
    if output and kind == "table" and (meant := _SUGGESTED_BY_SUFFIX.get(output.suffix.lower())):
        click.echo(
            f"Warning: {printable(str(output))} will get a plain-text table. "
            f"For what its name suggests, add --format {meant}.",
            err=True,
        )


def _is_stream(output: Path) -> bool:
    return os.path.exists(output) and not (os.path.isfile(output) or os.path.isdir(output))


def _other_inputs() -> list[str]:
    given = click.get_current_context().params
    files = given["model"], given["font"], given["labels"], *given["plugin_libraries"]
    return [str(file) for file in files if file]


def _report_skipped(search: "Search") -> None:
    for folder in search.earlier_outputs:
        click.echo(f"Passed over {printable(folder)}, which holds annotated copies.", err=True)
    if total := search.passed_over.total():
        commonest = search.passed_over.most_common(_MAX_KINDS_NAMED)
        kinds = [f"{count:,} {printable(kind)}" for kind, count in commonest]
        if others := total - sum(count for _, count in commonest):
            kinds.append(f"{others:,} more")
        click.echo(
            f"Passed over {total:,} {'file' if total == 1 else 'files'}, hidden or not named like "
            f"an image or a video: {', '.join(kinds)}.",
            err=True,
        )
