"""Loads the models' engines on the first visible GPU, building those that are missing."""

import logging
from collections.abc import Mapping

from fusedet.errors import GpuError, ModelError
from fusedet.processes import call_in_child
from fusedet.repository.matching import choose_plan, warn_if_slow
from fusedet.repository.models import Model
from fusedet.repository.plans import StoredPlan
from fusedet.runtime.backend import Backend, BackendInfo, ServedModel
from fusedet.runtime.gpu.cuda import ask_for_more_queues, current_gpu, pin
from fusedet.runtime.gpu.engine import Engine
from fusedet.runtime.gpu.nvjpeg import open_hardware
from fusedet.runtime.gpu.plugin_libraries import load_plugin_libraries
from fusedet.runtime.gpu.preprocessing import MAX_JPEG_PIXELS
from fusedet.runtime.gpu.target import current_target
from fusedet.runtime.gpu.tensorrt_api import installed_tensorrt
from fusedet.runtime.gpu.worker import GpuWorker
from fusedet.scheduling.options import BackendOptions

_log = logging.getLogger(__name__)
_WORKERS = 4
_LANES = 2  # for each engine: two batches infer while the other workers decode


def load_backend(options: BackendOptions) -> Backend:
    ask_for_more_queues()
    gpu, api = current_gpu(), installed_tensorrt()
    plugins = load_plugin_libraries(api, options.plugin_libraries)
    hardware = _has_jpeg_hardware(options.decoder)
    workers = options.workers or _WORKERS
    lanes, engines, served = min(workers, _LANES), [], []
    for model in options.models:
        plan = _find_or_build(model, options, plugins)
        _log.info("Loading %s", plan.folder)
        built, description = plan.manifest.options, model.customise(plan.manifest.model)
        max_batch = options.wanted.max_batch or built.max_batch
        engines.append(Engine(api, plan.content, description.layout, max_batch, lanes))
        served.append(ServedModel.of(model.name, description, built.precision or "fp16", max_batch))
        warn_if_slow(description, plugins)
    info = BackendInfo(
        backend="tensorrt",
        device=gpu.name,
        runtime_version=api.version,
        max_jpeg_pixels=MAX_JPEG_PIXELS if hardware else 0,
        models=served,
    )
    return Backend(info, [GpuWorker(engines, hardware) for _ in range(workers)], pin)


def _find_or_build(model: Model, options: BackendOptions, plugins: Mapping[str, str]) -> StoredPlan:
    plan, reasons = choose_plan(model, options.wanted, current_target(), plugins)
    if plan:
        return plan
    problem = f"No stored engine fits {model.name}: {'; '.join(reasons) or 'none has been built'}."
    if not options.build:
        raise ModelError(
            f"{problem} Run `fusedet build {model.folder or model.source}` on this kind of GPU, "
            "or leave out --no-build."
        )
    _log.info("%s", problem)
    return call_in_child(
        "builds the engine",
        "fusedet.building.engines:build_engine",
        model,
        options.wanted.as_options(),
        options.plugin_libraries,
    )


def _has_jpeg_hardware(decoder: str) -> bool:
    if decoder == "cpu":
        return False
    try:
        open_hardware()
    except GpuError as error:
        if decoder == "hardware":
            raise
        _log.warning("JPEGs are decoded on the CPU. %s", error)
        return False
    return True
