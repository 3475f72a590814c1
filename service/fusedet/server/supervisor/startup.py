"""Reads what is to be served, and puts the supervisor's parts together."""

import resource
from contextlib import suppress
from dataclasses import replace

from fusedet.core.cores import usable_cores
from fusedet.core.errors import FusedetError, quoted
from fusedet.ipc.arena import create_shared_memory
from fusedet.loader.devices import VisibleGpu
from fusedet.loader.options import LoadOptions
from fusedet.server.metrics.shared import table_bytes
from fusedet.server.settings import ServerSettings
from fusedet.server.supervisor.children import HttpChild, StreamChild
from fusedet.server.supervisor.listener import listen, reserving
from fusedet.server.supervisor.reloading import Reloader
from fusedet.server.supervisor.rollout import Rollout
from fusedet.server.supervisor.sources import Scan, Sources
from fusedet.server.supervisor.streams import StreamDirectory, default_stream_processes
from fusedet.server.supervisor.supervisor import Supervisor
from fusedet.server.supervisor.watching import Watcher


def serve(
    settings: ServerSettings,
    options: LoadOptions,
    gpus: list[VisibleGpu],
    sources: Sources,
    keys: tuple[str, ...],
    shard: int,
) -> None:
    """Returns after SIGTERM or SIGINT, once accepted requests are answered."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    watcher = Watcher(lambda: sources.paths) if settings.watch else None
    scan = _first_scan(sources, settings)
    streams = sources.read_streams(scan.names)
    own = sum(each.shard == shard for each in streams)
    usual = min(default_stream_processes(own, len(gpus), usable_cores()), max(own, 1))
    readers = (settings.stream_processes or usual) if sources.streams_file else 0
    with (
        listen(settings.host, settings.port) as listener,
        reserving(settings.host, settings.grpc_port) as grpc_port,
    ):
        settings = settings.model_copy(update={"stream_processes": readers, "grpc_port": grpc_port})
        names: list[str | None] = [gpu.name for gpu in gpus] or [None]
        rollout = Rollout(replace(options, models=[*scan.models.values()]), names, settings)
        for name, cause in scan.failures.items():
            rollout.fail(name, cause)
        table = create_shared_memory(table_bytes(settings.metric_slots, rollout.max_names))
        slots = range(settings.http_processes)
        http = [HttpChild(range(len(names)), table, slot, settings, gpus) for slot in slots]
        directory = StreamDirectory(
            [
                StreamChild(
                    at % len(names), names[at % len(names)], table, len(http) + at, settings
                )
                for at in range(readers)
            ],
            shard,
        )
        directory.use(streams)
        reloader = Reloader(sources, rollout, directory, keys)
        if watcher:
            watcher.start(reloader.request)
        Supervisor(settings, listener, http, directory, rollout, reloader).run(scan.models)


def _first_scan(sources: Sources, settings: ServerSettings) -> Scan:
    scan = sources.read_models(is_first=True)
    if scan.failures and not (settings.keep_going and scan.models):
        raise FusedetError(next(iter(scan.failures.values())))
    if settings.default_model not in (None, *scan.names):
        raise FusedetError(
            f"--default-model is {quoted(settings.default_model)}, which is not served. "
            f"Use one of these: {', '.join(scan.names)}."
        )
    return scan
