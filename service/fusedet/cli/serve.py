"""fusedet serve"""

import logging
import signal
import sys
from pathlib import Path
from typing import Any, Literal

import click

from fusedet.cli import options
from fusedet.cli.keys import read_keys
from fusedet.cli.options import Amount, setting
from fusedet.core.errors import FusedetError
from fusedet.core.logs import LogStyle, configure_logs
from fusedet.loader.devices import choose_gpus, usable_cores
from fusedet.loader.options import LoadOptions
from fusedet.repository.labels import read_labels
from fusedet.repository.matching import PlanQuery
from fusedet.repository.models import open_models
from fusedet.server.settings import ServerSettings
from fusedet.server.supervisor import supervisor
from fusedet.spec.model import (
    MAX_DETECTIONS,
    MAX_MEGAPIXELS,
    MAX_TILES,
    GraphOptions,
    Precision,
    Recipe,
)

_COUNT = click.IntRange(1)
_MAX_HTTP_PROCESSES_FOR_A_GPU = 10


@click.command()
@setting(
    "--model",
    "models",
    type=options.CommaList(),
    multiple=True,
    default=["yolo11n"],
    metavar="FILE|FOLDER|NAME",
    help="Repeatable. NAME is yolo11n, detr-resnet-50 or resnet18. "
    "The first detector answers /v1/detect.",
)
@setting("--backend", type=options.BACKENDS, default="auto")
@setting("--host", default="127.0.0.1", help="0.0.0.0 listens on every interface.")
@setting("--port", type=options.Port(), default=8000)
@setting(
    "--workers",
    type=_COUNT,
    help="Batches in progress at once: by default 4 on each GPU, up to 4 on the CPU.",
)
@setting("--max-batch", type=options.BATCHES, help="By default the engine's, or 2 on the CPU.")
@setting(
    "--recipe", type=options.RECIPES, help="By default the fastest that is stored, or can be built."
)
@setting(
    "--precision", type=options.PRECISIONS, help="By default as stored, or as `build` chooses."
)
@setting("--optimization-level", type=options.LEVELS, help="By default as stored, or 3.")
@setting("--build/--no-build", default=True, help="Build an engine that is missing or stale.")
@options.image_size
@options.labels
@options.plugin_library
@options.graph_options
@setting(
    "--decoder",
    type=click.Choice(["auto", "hardware", "cpu"]),
    default="auto",
    help="For JPEGs, on a GPU.",
)
@setting("--http-processes", type=_COUNT, help="By default from the usable cores and GPUs.")
@setting(
    "--max-queue",
    type=_COUNT,
    help="Images held at once: by default 1024 for each GPU, 32 on the CPU.",
)
@setting("--max-body-mb", type=Amount(), default=50)
@setting("--max-megapixels", type=Amount(), default=MAX_MEGAPIXELS, help="For an image.")
@setting("--max-images", type=_COUNT, default=64, help="For a request.")
@setting("--max-tiles", type=click.IntRange(1, 1024), default=MAX_TILES, help="For an image.")
@setting(
    "--deepstack-max-predictions",
    type=click.IntRange(1, MAX_DETECTIONS),
    default=20,
    help="Frigate breaks above 20.",
)
@options.font
@setting("--shared-memory-mb", type=_COUNT, default=32, help="For each HTTP process.")
@setting("--request-timeout", type=Amount(), default=30, help="Seconds from upload to answer.")
@setting("--upload-timeout", type=Amount(), default=30, help="Seconds for a body to arrive.")
@setting(
    "--idle-timeout", type=Amount(), default=75, help="Seconds between a connection's requests."
)
@setting(
    "--max-connection-age",
    type=Amount(zero_allowed=True),
    default=300,
    help="Seconds; 0 for no limit.",
)
@setting(
    "--hang-timeout",
    type=click.FloatRange(1),
    default=20,
    help="Seconds until a stuck process is replaced.",
)
@setting("--api-key", "api_keys", type=options.CommaList(), multiple=True, help="Repeatable.")
@setting(
    "--api-key-file",
    type=options.EXISTING_FILE,
    help="A key on each line. A line that starts with # is a comment.",
)
@setting(
    "--log-format",
    type=click.Choice(["auto", "json", "text"]),
    default="auto",
    help="auto is text on a terminal.",
)
@setting(
    "--log-level", type=click.Choice(["debug", "info", "warning", "error"], False), default="info"
)
@setting("--access-log/--no-access-log", default=False, help="Log every request.")
def serve(
    models: tuple[str, ...],
    backend: str,
    workers: int | None,
    max_batch: int | None,
    recipe: Recipe | None,
    precision: Precision | None,
    optimization_level: int | None,
    build: bool,
    imgsz: tuple[int, int] | None,
    labels: Path | None,
    plugin_libraries: tuple[Path, ...],
    graph_options: GraphOptions,
    decoder: Literal["auto", "hardware", "cpu"],
    http_processes: int | None,
    max_queue: int | None,
    api_keys: tuple[str, ...],
    api_key_file: Path | None,
    font: Path | None,
    log_format: str,
    log_level: str,
    **http: Any,
) -> None:
    """Answer HTTP requests with detections, labels or tensors."""
    as_json = log_format == "json" or (log_format == "auto" and not sys.stderr.isatty())
    configure_logs(LogStyle(as_json, log_level))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # until the supervisor takes over
    try:
        keys = read_keys(api_keys, api_key_file)
        wanted = PlanQuery(recipe, precision, max_batch, optimization_level)
        names = read_labels(labels) if labels else None
        opened = [model.overridden(graph_options, imgsz, names) for model in open_models(models)]
        if opened[1:] and (imgsz or labels):
            raise FusedetError(
                "--imgsz and --labels are for one model. Set them in each folder's model.toml."
            )
        loading = LoadOptions(opened, wanted, workers, build, plugin_libraries, decoder, True)
        gpus, cores = choose_gpus(backend), usable_cores()
        processes = http_processes or _http_processes(cores, len(gpus))
        settings = ServerSettings(
            http_processes=processes,
            decode_threads=-(-cores // processes),
            max_queue=max_queue or 1024 * len(gpus) or 32,
            api_keys=keys,
            **http,
        )
        supervisor.serve(settings, loading, gpus)
    except FusedetError as error:
        logging.getLogger(__name__).critical("%s", error)
        sys.exit(1)


def _http_processes(cores: int, gpus: int) -> int:
    """The other cores are for the inference processes."""
    return max(
        1, min(cores * 5 // 8, gpus * _MAX_HTTP_PROCESSES_FOR_A_GPU) if gpus else cores // 16
    )
