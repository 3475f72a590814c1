"""Loads the models on ONNX Runtime."""

from fusedet.graph.for_onnxruntime import for_onnxruntime
from fusedet.graph.recipes import optimize
from fusedet.repository.models import Model
from fusedet.runtime.backend import Backend, BackendInfo, ServedModel
from fusedet.runtime.cpu import RUNTIME_VERSION, CpuModel, CpuWorker
from fusedet.scheduling.loading import load_models
from fusedet.scheduling.machine import usable_cores
from fusedet.scheduling.options import BackendOptions
from fusedet.toolchain.libraries import load_libraries

# Larger batches are no quicker on a CPU, and only delay their first picture.
_MAX_BATCH = 2
_MOST_WORKERS = 4


def load_backend(options: BackendOptions) -> Backend:
    cores = usable_cores()
    workers = options.workers or min(cores, _MOST_WORKERS)
    recipe = options.wanted.recipe or "standard"
    load_libraries(options.plugin_libraries)

    def load(model: Model) -> tuple[ServedModel, CpuModel]:
        optimized = optimize(model.source, recipe, model.image_size, options=model.graph_options)
        description = model.customise(optimized.description)
        graph = (
            for_onnxruntime(optimized.model) if description.task == "detect" else optimized.model
        )
        session = CpuModel(graph.SerializeToString(), description.layout, cores, workers)
        max_batch = options.wanted.max_batch or _MAX_BATCH
        return ServedModel.of(model.name, description, "fp32", max_batch), session

    served, loaded = load_models(options.models, load, options.as_server)
    info = BackendInfo(
        backend="cpu", device=f"{cores} cores", runtime_version=RUNTIME_VERSION, models=served
    )
    return Backend(info, [CpuWorker(loaded) for _ in range(workers)])
