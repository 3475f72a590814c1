"""Loads the models' engines on the first visible GPU, building those that are missing."""

import logging

from fusedet.builder.fallback import find_or_build
from fusedet.builder.gpu_builder import GpuBuilder
from fusedet.core.errors import GpuError
from fusedet.loader.models import load_models
from fusedet.loader.options import Compiled, LoadOptions
from fusedet.repository.models import Model
from fusedet.runtime.backend import Backend, BackendInfo, ServedModel
from fusedet.runtime.gpu.cuda import current_gpu, pin, raise_max_connections
from fusedet.runtime.gpu.engine import Engine
from fusedet.runtime.gpu.preprocessing import MAX_JPEG_PIXELS, best_decoder
from fusedet.runtime.gpu.tensorrt_api import installed_tensorrt
from fusedet.runtime.gpu.worker import GpuWorker
from fusedet.spec.options import DecoderChoice, JpegDecoderName

_log = logging.getLogger(__name__)
_WORKERS = 4
_LANES = 2  # for each engine: two batches infer while the other workers decode


def load_backend(options: LoadOptions) -> Backend:
    raise_max_connections()
    gpu, api = current_gpu(), installed_tensorrt()
    builder = GpuBuilder(options.plugin_libraries)
    decoder = _choose_decoder(options.decoder)
    workers = options.workers or _WORKERS

    def compile_model(model: Model) -> Compiled:
        plan, fallbacks = find_or_build(model, options.plan, builder, options.build)
        _log.info("Loading %s", plan.folder)
        built, spec = plan.manifest.options, model.customise(plan.manifest.model)
        max_batch = options.plan.max_batch or built.max_batch
        served = ServedModel(
            name=model.name,
            spec=spec,
            precision=built.precision or "fp16",
            max_batch=max_batch,
            fallbacks=fallbacks,
        )
        return Compiled(served, plan.content)

    def start(compiled: Compiled) -> Engine:
        served, lanes = compiled.served, min(workers, _LANES)
        # For a kept plan, nothing has yet asked for the library that was compiled on first use.
        if served.spec.plugins_lacking_from(builder.plugins) and builder.library_problem:
            raise GpuError(builder.library_problem)
        return Engine(api, compiled.content, served.spec.layout, served.max_batch, lanes)

    served, engines = load_models(options, compile_model, start, builder.second_task)
    for model in served:
        for other in model.other_shapes:
            engines[other.id].share_lanes(engines[model.id])
    info = BackendInfo(
        backend="tensorrt",
        device=gpu.name,
        runtime_version=api.version,
        jpeg_decoder=decoder,
        max_jpeg_pixels=MAX_JPEG_PIXELS[decoder],
        takes_frames=options.decoder != "cpu",
        models=served,
    )
    return Backend(info, [GpuWorker(engines, decoder) for _ in range(workers)], pin)


def _choose_decoder(choice: DecoderChoice) -> JpegDecoderName:
    if choice == "cpu" or choice == "cuda":
        return choice
    decoder, problem = best_decoder()
    if problem:
        if choice == "hardware":
            raise problem
        _log.info("JPEGs are decoded by fusedet's own CUDA kernels. %s", problem)
    return decoder
