"""The process that owns one GPU, or ONNX Runtime."""

import gc
import importlib
import os
import select
import socket

import cv2
import numpy as np

from fusedet.contract import Parameters
from fusedet.errors import FusedetError
from fusedet.runtime.backend import Backend
from fusedet.runtime.local import run_pictures
from fusedet.scheduling.control import HEARTBEAT_SECONDS, Control
from fusedet.scheduling.options import BackendOptions
from fusedet.scheduling.pool import WorkerPool
from fusedet.scheduling.queue import JobQueue
from fusedet.vision.jpeg import PlainJpeg, read_plain_jpeg


def main(control_descriptor: int, options: BackendOptions, on_gpu: bool) -> None:
    control = Control(socket.socket(fileno=control_descriptor))
    try:
        module = "gpu_backend" if on_gpu else "cpu_backend"
        backend = importlib.import_module(f"fusedet.scheduling.{module}").load_backend(options)
        _warm_up(backend)
    except FusedetError as error:
        control.send("failed", reason=str(error)[:8000])
        os._exit(1)
    queue = JobQueue(backend)
    pool = WorkerPool(queue, backend.workers)
    gc.collect()
    gc.freeze()
    control.send("ready", summary=_summary(backend), picture_bytes=_picture_bytes(backend))
    try:
        while True:
            control.send("alive", until=pool.healthy_until())
            select.select([control.socket], [], [], HEARTBEAT_SECONDS)
            for _, (end, arena) in control.receive():
                queue.attach(end, arena)
    except EOFError:
        os._exit(0)


def _warm_up(backend: Backend) -> None:
    """Full batches, so that a lack of memory shows now."""
    for index, model in enumerate(backend.info.models):
        layout = model.description.layout
        pixels = np.random.default_rng(0).integers(
            0, 256, (layout.height, layout.width, 3), np.uint8
        )
        picture: np.ndarray | PlainJpeg = pixels
        if backend.info.max_jpeg_pixels:
            picture = read_plain_jpeg(cv2.imencode(".jpg", pixels)[1].tobytes()) or pixels
        for worker in backend.workers:
            for batch in {model.max_batch, 1}:
                run_pictures(worker, layout, [picture] * batch, Parameters(), index)


def _summary(backend: Backend) -> str:
    info = backend.info
    models = ", ".join(f"{m.name} ({m.description.recipe}, {m.precision})" for m in info.models)
    runtime = "TensorRT" if info.backend == "tensorrt" else "ONNX Runtime"
    return f"{models} with {runtime} {info.runtime_version} on {info.device}"


def _picture_bytes(backend: Backend) -> int:
    layouts = (model.description.layout for model in backend.info.models)
    return max(layout.height * layout.width * 3 for layout in layouts)
