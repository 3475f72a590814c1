"""Loads the models on ONNX Runtime."""

from fusedet.graph.recipes import optimize
from fusedet.runtime.backend import Backend, BackendInfo, ServedModel
from fusedet.runtime.cpu import RUNTIME_VERSION, CpuModel, CpuWorker
from fusedet.scheduling.machine import usable_cores
from fusedet.scheduling.options import BackendOptions

# Larger batches are no quicker on a CPU, and only delay their first picture.
_MAX_BATCH = 2
_MOST_WORKERS = 4


def load_backend(options: BackendOptions) -> Backend:
    cores, loaded, served = usable_cores(), [], []
    workers = options.workers or min(cores, _MOST_WORKERS)
    for model in options.models:
        optimized = optimize(model.source, options.wanted.recipe or "standard", model.image_size)
        description = model.customise(optimized.description)
        loaded.append(
            CpuModel(optimized.model.SerializeToString(), description.layout, cores, workers)
        )
        max_batch = options.wanted.max_batch or _MAX_BATCH
        served.append(
            ServedModel(
                name=model.name, description=description, precision="fp32", max_batch=max_batch
            )
        )
    info = BackendInfo(
        backend="cpu", device=f"{cores} cores", runtime_version=RUNTIME_VERSION, models=served
    )
    return Backend(info, [CpuWorker(loaded) for _ in range(workers)])
