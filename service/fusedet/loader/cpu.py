"""Loads the models on ONNX Runtime."""

from fusedet.graph.for_onnxruntime import for_onnxruntime
from fusedet.graph.recipes import optimize
from fusedet.loader.devices import usable_cores
from fusedet.loader.models import load_models
from fusedet.loader.options import LoadOptions
from fusedet.repository.models import Model
from fusedet.runtime.backend import Backend, BackendInfo, ServedModel
from fusedet.runtime.cpu.worker import RUNTIME_VERSION, CpuModel, CpuWorker
from fusedet.toolchain.libraries import load_libraries

# Larger batches are no quicker on a CPU, and only delay their first image.
_MAX_BATCH = 2
_MAX_WORKERS = 4


def load_backend(options: LoadOptions) -> Backend:
    cores = usable_cores()
    workers = options.workers or min(cores, _MAX_WORKERS)
    recipe = options.wanted.recipe or "standard"
    load_libraries(options.plugin_libraries)

    def load(model: Model) -> tuple[ServedModel, CpuModel]:
        optimized = optimize(model.source, recipe, model.image_size, options=model.graph_options)
        spec = model.customise(optimized.spec)
        graph = for_onnxruntime(optimized.model) if spec.task == "detect" else optimized.model
        session = CpuModel(graph.SerializeToString(), spec.layout, cores, workers)
        max_batch = options.wanted.max_batch or _MAX_BATCH
        return ServedModel.of(model.name, spec, "fp32", max_batch), session

    served, loaded = load_models(options.models, load, options.as_server)
    info = BackendInfo(
        backend="cpu", device=f"{cores} cores", runtime_version=RUNTIME_VERSION, models=served
    )
    return Backend(info, [CpuWorker(loaded) for _ in range(workers)])
