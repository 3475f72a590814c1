"""The cores and GPUs that this process may use."""

import importlib.util
import logging
import math
import os
from pathlib import Path

from fusedet.errors import FusedetError, GpuError
from fusedet.processes import call_in_child

_log = logging.getLogger(__name__)


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """A container's CPU limit counts, though it hides no core."""
    cores = len(os.sched_getaffinity(0))
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
        except (OSError, ValueError):  # another cgroup version, or "max"
            continue
        if quota > 0:
            return min(cores, math.ceil(quota / period))
    return cores


def choose_gpus(backend: str) -> list[str]:
    """A value of CUDA_VISIBLE_DEVICES for each GPU to serve on. None means the CPU."""
    if backend == "cpu":
        return []
    try:
        count = call_in_child("looks for GPUs", f"{__name__}:_count_gpus")
    except FusedetError as error:
        if backend == "tensorrt":
            raise
        _log.warning("Running on the CPU with ONNX Runtime, which is far slower. %s", error)
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]


def _count_gpus() -> int:
    from fusedet.runtime.gpu.cuda import count_gpus

    count = count_gpus()
    if not importlib.util.find_spec("tensorrt"):
        raise GpuError('There is a GPU, but no TensorRT. Install it: pip install "fusedet[gpu]"')
    return count
