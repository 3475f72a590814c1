"""An inference process, which owns one GPU or ONNX Runtime and runs every HTTP process's jobs."""

import gc
import logging
import os
import select
import socket
from collections.abc import Mapping
from dataclasses import replace

from fusedet.core.errors import FusedetError
from fusedet.ipc.control import HEARTBEAT_SECONDS, ControlSocket
from fusedet.loader.options import LoadOptions, load_backend
from fusedet.runtime.backend import Backend, BackendInfo
from fusedet.runtime.local import run_batch
from fusedet.scheduler.pool import WorkerPool
from fusedet.scheduler.queue import JobQueue
from fusedet.server.kept_models import KeptModels
from fusedet.spec.params import NmsParams
from fusedet.tasks.registry import task_of

_log = logging.getLogger(__name__)


def main(
    control_descriptor: int,
    options: LoadOptions,
    on_gpu: bool,
    kept: Mapping[str, int],
    generation: int,
    default_model: str | None,
    shared_memory_mb: int,
) -> None:
    control = ControlSocket(socket.socket(fileno=control_descriptor))
    try:
        backend = load_backend(replace(options, store=KeptModels(control, kept)), on_gpu)
        _warm_up(backend, control, shared_memory_mb)
        backend.info.generation = generation
        backend.info.default_model = _default_model(backend.info, default_model, control)
    except FusedetError as error:
        control.send("failed", reason=str(error)[:8000])
        os._exit(1)
    queue = JobQueue(backend.info, backend.pin)
    pool = WorkerPool(queue, backend.workers, on_failure=_exit)
    gc.collect()
    gc.freeze()
    control.send("ready", summary=_summary(backend.info), default=backend.info.default_model)
    try:
        while True:
            control.send("alive", until=pool.healthy_until())
            select.select([control.socket], [], [], HEARTBEAT_SECONDS)
            for _, (end, arena) in control.receive():
                queue.attach(end, arena)
    except EOFError:
        os._exit(0)


def _exit(error: Exception) -> None:
    """A CUDA context does not recover, so the supervisor must start a new process."""
    _log.critical("A batch failed: %s", error, exc_info=not isinstance(error, FusedetError))
    os._exit(1)


def _default_model(info: BackendInfo, chosen: str | None, control: ControlSocket) -> str | None:
    detectors = [each.name for each in info.models if task_of(each.spec).has_default_route]
    if chosen not in detectors and any(each.name == chosen for each in info.models):
        control.send("loading", name=chosen)
        raise FusedetError(f"{chosen} is not a detector. Name another with --default-model.")
    return chosen or next(iter(detectors), None)


def _warm_up(backend: Backend, control: ControlSocket, shared_memory_mb: int) -> None:
    takes_jpegs = backend.info.max_jpeg_pixels > 0
    for model in backend.info.engines:
        control.send("loading", name=model.name.partition("/")[0])
        if (needed_mb := 1 + (task_of(model.spec).image_bytes >> 20)) > shared_memory_mb:
            raise FusedetError(
                f"One image needs {needed_mb} MB of shared memory. Raise --shared-memory-mb."
            )
        for batch in task_of(model.spec).warm_up_batches(model.max_batch, takes_jpegs):
            for worker in backend.workers:
                run_batch(worker, model.spec.layout, batch, NmsParams(), model.id)


def _summary(info: BackendInfo) -> str:
    models = ", ".join(f"{m.name} ({task_of(m.spec).label}, {m.precision})" for m in info.models)
    runtime = "TensorRT" if info.backend == "tensorrt" else "ONNX Runtime"
    return f"{models} with {runtime} {info.runtime_version} on {info.device}"
