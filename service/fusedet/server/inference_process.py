"""The process that owns one GPU, or ONNX Runtime."""

import gc
import logging
import math
import os
import select
import socket
from contextlib import suppress

import cv2
import numpy as np

from fusedet.core.errors import FusedetError, Refusal
from fusedet.ipc.control import HEARTBEAT_SECONDS, ControlSocket
from fusedet.loader.options import LoadOptions, load_backend
from fusedet.runtime.backend import Backend
from fusedet.runtime.local import run_images, run_tensors, sample_tensors
from fusedet.scheduler.pool import WorkerPool
from fusedet.scheduler.queue import JobQueue
from fusedet.spec.model import ModelSpec, NmsParams
from fusedet.spec.tensor_io import TensorIO
from fusedet.vision.jpeg import PlainJpeg, read_plain_jpeg

_log = logging.getLogger(__name__)


def main(control_descriptor: int, options: LoadOptions, on_gpu: bool) -> None:
    control = ControlSocket(socket.socket(fileno=control_descriptor))
    try:
        backend = load_backend(options, on_gpu)
        _warm_up(backend)
    except FusedetError as error:
        control.send("failed", reason=str(error)[:8000])
        os._exit(1)
    queue = JobQueue(backend)
    pool = WorkerPool(queue, backend.workers)
    gc.collect()
    gc.freeze()
    control.send("ready", summary=_summary(backend), image_bytes=_image_bytes(backend))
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
        layout = model.spec.layout
        if isinstance(layout, TensorIO):
            _warm_up_tensors(backend, layout, index)
            continue
        pixels = np.random.default_rng(0).integers(
            0, 256, (layout.height, layout.width, 3), np.uint8
        )
        image: np.ndarray | PlainJpeg = pixels
        if backend.info.max_jpeg_pixels:
            image = read_plain_jpeg(cv2.imencode(".jpg", pixels)[1].tobytes()) or pixels
        for worker in backend.workers:
            for batch in {model.max_batch, 1}:
                run_images(worker, layout, [image] * batch, NmsParams(), index)


def _warm_up_tensors(backend: Backend, signature: TensorIO, model: int) -> None:
    shapes = {
        each.name: tuple(span[0] for span in each.sizes)
        if each.sizes
        else tuple(map(abs, each.shape))
        for each in signature.inputs
    }
    for worker in backend.workers:
        with suppress(Refusal):  # Made-up inputs need not suit the model.
            run_tensors(worker, [sample_tensors(signature, shapes)], model)


def _summary(backend: Backend) -> str:
    info = backend.info
    models = ", ".join(f"{m.name} ({_kind(m.spec)}, {m.precision})" for m in info.models)
    for model in info.models:
        if model.spec.task == "tensors":
            _log.info("%s is served as %s.", model.name, model.spec.summary)
    runtime = "TensorRT" if info.backend == "tensorrt" else "ONNX Runtime"
    return f"{models} with {runtime} {info.runtime_version} on {info.device}"


def _kind(spec: ModelSpec) -> str:
    kinds = {"detect": spec.recipe, "classify": "classifier", "tensors": "plain tensors"}
    return kinds[spec.task]


def _image_bytes(backend: Backend) -> int:
    """A detector takes bytes, and a classifier floats."""
    return max(
        math.prod(each.layout.image_size or (0,)) * (3 if each.task == "detect" else 12)
        for each in (model.spec for model in backend.info.models)
    )
