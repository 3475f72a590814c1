"""fusedet build"""

import logging
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from fusedet.cli import options
from fusedet.loader.ways import Ways
from fusedet.repository.files import nearest_existing, require_writable
from fusedet.repository.labels import read_labels
from fusedet.repository.models import open_for_folder, open_model, save_in_folder
from fusedet.repository.shapes import at_other_shapes
from fusedet.spec.image_size import ImageSize
from fusedet.spec.options import BuildOptions, GraphOptions

_DEFAULTS = BuildOptions()


@click.command()
@click.argument("source", metavar="MODEL")
@click.option(
    "-o",
    "--output",
    metavar="FOLDER",
    type=click.Path(file_okay=False, path_type=Path),
    help="The model folder to make or add to.  [default: MODEL if it is one, or else the cache]",
)
@options.setting(
    "--recipe", type=options.RECIPES, help="By default, the fastest that builds and is right."
)
@options.setting(
    "--precision",
    type=options.PRECISIONS,
    help="By default fp16, or the file's own for plain tensors.",
)
@options.setting("--max-batch", type=options.BATCHES, default=_DEFAULTS.max_batch)
@options.setting(
    "--optimization-level",
    type=options.LEVELS,
    default=_DEFAULTS.optimization_level,
    help="TensorRT's. Higher levels build more slowly.",
)
@options.image_size
@options.labels
@options.plugin_library
@options.graph_options
def build(
    source: str,
    output: Path | None,
    imgsz: ImageSize | None,
    labels: Path | None,
    plugin_libraries: tuple[Path, ...],
    graph_options: GraphOptions,
    **chosen: Any,
) -> None:
    """Build and check a TensorRT engine for this GPU.

    MODEL is an ONNX file, weights with --arch, a model folder, yolo11n, detr-resnet-50 or resnet18.
    """
    model = open_model(source)
    wanted = model.overridden(graph_options, imgsz, read_labels(labels) if labels else None)
    if output:
        require_writable(nearest_existing(output / "plans"))  # A failed check makes no folder.
        wanted = open_for_folder(wanted, output)
    with _progress() as report:
        from fusedet.builder.fallback import build_fastest
        from fusedet.builder.gpu_builder import GpuBuilder

        builder = GpuBuilder(plugin_libraries, report, keeps_labels=True)
        ways = Ways(
            lambda each: build_fastest(each, BuildOptions(**chosen), builder).plan,
            lambda plan: plan.manifest.model,
            builder.second_task,
        )
        plans = [plan for plan in ways.both(wanted) if plan]
        plans += map(ways.load, at_other_shapes(wanted, plans[-1].manifest.model.layout))
    if output or (model.folder and wanted != model):
        save_in_folder(wanted, plans[-1].manifest.model)
    serve = ["fusedet", "serve", "--model", str(wanted.folder or source)]
    if not wanted.folder:
        serve += options.as_flags(graph_options) + options.as_input_flags(imgsz, labels)
    serve += [word for path in plugin_libraries for word in ("--plugin-library", str(path))]
    for plan in plans:
        click.echo(plan.folder)
    click.echo(f"Serve it with: {shlex.join(serve)}")


@contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda step: None if "step" in step else logging.getLogger(__name__).info(step)
        return
    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, transient=True) as progress:
        task = progress.add_task("Loading TensorRT")
        yield lambda step: progress.update(task, description=step)
