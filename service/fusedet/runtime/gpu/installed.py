"""The versions and GPUs to compile a library for. Importing this module needs no GPU packages."""

import importlib.metadata

from fusedet.core.errors import GpuError
from fusedet.runtime.gpu.tensorrt_api import installed_tensorrt
from fusedet.toolchain.nvcc import NEWEST_CUDA


def cuda_major() -> int:
    """The major version of the installed CUDA bindings, which the driver must support."""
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
    """The compute capabilities of the visible GPUs. Raises GpuError if there is no GPU."""
    from fusedet.runtime.gpu.cuda import compute_capability, count_gpus

    return sorted(set(map(compute_capability, range(count_gpus()))))
