"""Finds the GPUs that this process may use."""

import importlib.util
import logging
import os
from typing import NamedTuple

from fusedet.core.errors import INSTALL_GPU_PACKAGES, FusedetError, GpuError
from fusedet.core.processes import call_in_child

_log = logging.getLogger(__name__)


class VisibleGpu(NamedTuple):
    name: str  # for CUDA_VISIBLE_DEVICES, and for the metrics' label
    uuid: str  # for NVML, which numbers GPUs in another order than CUDA


def choose_gpus(backend: str) -> list[VisibleGpu]:
    """The GPUs to serve on. An empty list means the CPU."""
    if backend == "cpu":
        return []
    try:
        uuids = call_in_child("looks for GPUs", f"{__name__}:_list_gpus")
    except FusedetError as error:
        if backend == "tensorrt":
            raise
        _log.warning("Running on the CPU with ONNX Runtime, which is far slower. %s", error)
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else map(str, range(len(uuids)))
    return list(map(VisibleGpu, names, uuids))


def _list_gpus() -> list[str]:
    from fusedet.runtime.gpu.cuda import count_gpus, device_uuid

    count = count_gpus()
    if not importlib.util.find_spec("tensorrt"):
        raise GpuError(f"There is a GPU, but no TensorRT. {INSTALL_GPU_PACKAGES}")
    return list(map(device_uuid, range(count)))
