"""fusedet serve"""

import logging
import signal
import sys
from pathlib import Path
from typing import Any

import click

from fusedet.cli import options, serve_extras
from fusedet.cli.keys import read_keys
from fusedet.cli.options import setting
from fusedet.core.cores import usable_cores
from fusedet.core.errors import FusedetError
from fusedet.core.logs import LogStyle, configure_logs
from fusedet.loader.devices import choose_gpus
from fusedet.loader.options import LoadOptions
from fusedet.repository.labels import read_labels
from fusedet.repository.matching import PlanQuery
from fusedet.server.settings import ServerSettings
from fusedet.server.supervisor import startup
from fusedet.server.supervisor.sources import Sources
from fusedet.spec.image_size import ImageSize
from fusedet.spec.options import DecoderChoice, GraphOptions, Precision, Recipe

_MAX_HTTP_PROCESSES_PER_GPU = 10


@click.command()
@setting(
    "--model",
    "models",
    type=options.CommaList(),
    multiple=True,
    default=["yolo11n"],
    metavar="FILE|FOLDER|NAME",
    help="Repeatable. NAME is yolo11n, detr-resnet-50 or resnet18. "
    "A folder may hold several model folders.",
)
@setting("--default-model", metavar="NAME", help="For /v1/detect. By default the first detector.")
@setting("--keep-going", is_flag=True, help="Start even if some models cannot be loaded.")
@setting("--watch", is_flag=True, help="Reload, as SIGHUP does, whenever the files change.")
@setting("--backend", type=options.BACKENDS, default="auto")
@setting("--port", type=options.Port(), default=8000)
@options.all_of(serve_extras.OPTIONS)
@options.all_of(options.worker_options(setting))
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
@options.font
@setting(
    "--streams", "streams_file", type=options.EXISTING_FILE, help="A TOML file that names cameras."
)
@setting(
    "--stream-processes",
    type=click.IntRange(1),
    help="By default one for every 12 streams, up to one for each core.",
)
@setting("--shards", type=click.IntRange(1), default=1, help="Servers that share --streams.")
@setting("--shard", type=click.IntRange(0), default=0, help="Which of them this is, from 0.")
@options.all_of(options.options_for(ServerSettings, as_settings=True))
@setting("--api-key", "api_keys", type=options.CommaList(), multiple=True, help="Repeatable.")
@setting(
    "--api-key-file",
    type=options.EXISTING_FILE,
    help="A key on each line. A line that starts with # is a comment.",
)
@setting("--admin-key", help="Turns on the routes that load and unload models.")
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
    imgsz: ImageSize | None,
    labels: Path | None,
    plugin_libraries: tuple[Path, ...],
    graph_options: GraphOptions,
    decoder: DecoderChoice,
    streams_file: Path | None,
    stream_processes: int | None,
    shards: int,
    shard: int,
    http_processes: int | None,
    max_queue: int | None,
    api_keys: tuple[str, ...],
    api_key_file: Path | None,
    admin_key: str | None,
    font: Path | None,
    log_format: str,
    log_level: str,
    **http: Any,
) -> None:
    """Answer HTTP requests with detections, labels or tensors."""
    as_json = log_format == "json" or (log_format == "auto" and not sys.stderr.isatty())
    configure_logs(LogStyle(as_json, log_level))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # until the supervisor takes over
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        if shard >= shards:
            raise FusedetError(f"--shard counts from 0, so {shard} needs --shards {shard + 1}.")
        given_keys, file_keys = read_keys(api_keys, api_key_file)
        query = PlanQuery(recipe, precision, max_batch, optimization_level)
        names = read_labels(labels) if labels else None
        sources = Sources(
            model_paths=models,
            override=lambda model: model.overridden(graph_options, imgsz, names),
            is_for_one_model=bool(imgsz or labels),
            given_keys=given_keys,
            key_file=api_key_file,
            streams_file=streams_file,
            shards=shards,
        )
        loading = LoadOptions([], query, workers, build, plugin_libraries, decoder, True)
        gpus, cores = choose_gpus(backend), usable_cores()
        processes = http_processes or _http_processes(cores, len(gpus))
        settings = ServerSettings(
            stream_processes=stream_processes or 0,
            http_processes=processes,
            decode_threads=-(-cores // processes),
            max_queue=max_queue or 1024 * len(gpus) or 32,
            needs_key=bool(given_keys or file_keys),
            admin_key=(admin_key or "").strip() or None,
            model_paths=models,
            **http,
        )
        startup.serve(settings, loading, gpus, sources, given_keys + file_keys, shard)
    except FusedetError as error:
        logging.getLogger(__name__).critical("%s", error)
        sys.exit(1)


def _http_processes(cores: int, gpus: int) -> int:
    """The default number of HTTP processes, which leaves cores for the inference processes."""
    return max(1, min(cores * 5 // 8, gpus * _MAX_HTTP_PROCESSES_PER_GPU) if gpus else cores // 16)
