"""Loads the models on ONNX Runtime."""

from collections.abc import Callable

import onnx

from fusedet.core.cores import usable_cores
from fusedet.graph.for_onnxruntime import for_onnxruntime
from fusedet.graph.optimize import optimize
from fusedet.loader.models import load_models
from fusedet.loader.options import Compiled, LoadOptions
from fusedet.repository.models import Model
from fusedet.runtime.backend import Backend, BackendInfo, ServedModel
from fusedet.runtime.cpu.session import RUNTIME_VERSION, CpuModel
from fusedet.runtime.cpu.worker import CpuWorker
from fusedet.spec.detector_io import DetectorIO
from fusedet.toolchain.libraries import load_libraries

# Larger batches are no quicker on a CPU, and only delay their first image.
_MAX_BATCH = 2
_MAX_WORKERS = 4
_REWRITES: dict[type, Callable[[onnx.ModelProto], onnx.ModelProto]] = {DetectorIO: for_onnxruntime}


def load_backend(options: LoadOptions) -> Backend:
    cores = usable_cores()
    workers = options.workers or min(cores, _MAX_WORKERS)
    recipe = options.plan.recipe or "standard"
    load_libraries(options.plugin_libraries)

    def compile_model(model: Model) -> Compiled:
        optimized = optimize(model.source, recipe, model.image_size, options=model.graph_options)
        spec, max_batch = model.customise(optimized.spec), options.plan.max_batch or _MAX_BATCH
        graph = _REWRITES.get(type(spec.layout), lambda same: same)(optimized.model)
        served = ServedModel(name=model.name, spec=spec, precision="fp32", max_batch=max_batch)
        return Compiled(served, graph.SerializeToString())

    def start(compiled: Compiled) -> CpuModel:
        return CpuModel(compiled.content, compiled.served.spec.layout, cores, workers)

    served, loaded = load_models(options, compile_model, start)
    info = BackendInfo(
        backend="cpu", device=f"{cores} cores", runtime_version=RUNTIME_VERSION, models=served
    )
    return Backend(info, [CpuWorker(loaded) for _ in range(workers)])
