"""The cores and GPUs that this process may use."""

import importlib.util
import logging
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fusedet.core.errors import INSTALL_GPU_PACKAGES, FusedetError, GpuError
from fusedet.core.processes import call_in_child

_log = logging.getLogger(__name__)


class VisibleGpu(NamedTuple):
    name: str  # for CUDA_VISIBLE_DEVICES, and for the metrics' label
    uuid: str  # for NVML, which numbers GPUs in another order than CUDA


def usable_cores(
    cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int:
    """A CPU limit counts, though it hides no core. It may be on any cgroup above this process."""
    cores = len(os.sched_getaffinity(0))
    for folder in _cpu_cgroups(cgroups, membership):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            try:
                quota, period = map(int, " ".join((folder / f).read_text() for f in files).split())
            except (OSError, ValueError):  # another cgroup version, or "max"
                continue
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


def _cpu_cgroups(cgroups: Path, membership: Path) -> Iterator[Path]:
    """In version 2 and in version 1. A container may see its own cgroup as the root."""
    yield from (cgroups, cgroups / "cpu")
    lines = membership.read_text().splitlines() if membership.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if not controllers or "cpu" in controllers.split(","):
            own = Path(path.lstrip("/"))
            root = cgroups / "cpu" if controllers else cgroups
            yield from (root / each for each in (own, *own.parents))


def choose_gpus(backend: str) -> list[VisibleGpu]:
    """The GPUs to serve on. None means the CPU."""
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
