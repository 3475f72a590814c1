"""What a library is compiled for. Unlike its neighbours, this imports with no GPU packages."""

import importlib.metadata

from fusedet.core.errors import GpuError
from fusedet.runtime.gpu.tensorrt_api import installed_tensorrt
from fusedet.toolchain.nvcc import NEWEST_CUDA


def cuda_major() -> int:
    """That of the installed bindings, which the driver must support."""
    try:
        return int(importlib.metadata.version("cuda-bindings").partition(".")[0])
    except importlib.metadata.PackageNotFoundError:
        return NEWEST_CUDA


def tensorrt_major() -> int | None:
    try:
        return installed_tensorrt().major
    except GpuError:
        return None


def compute_capabilities() -> list[int]:
    """Of the visible GPUs. Raises GpuError if there is none."""
    from fusedet.runtime.gpu.cuda import compute_capability, count_gpus

    return sorted(set(map(compute_capability, range(count_gpus()))))
