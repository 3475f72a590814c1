"""Counts the CPU cores that this process may use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path


def usable_cores(
    cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int:
    """The number of cores, capped by the CPU quota of this process's cgroup or any parent."""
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
    """Yields the cgroup folders of versions 1 and 2. A container may see its own as the root."""
    yield from (cgroups, cgroups / "cpu")
    lines = membership.read_text().splitlines() if membership.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if not controllers or "cpu" in controllers.split(","):
            cgroup = Path(path.lstrip("/"))
            root = cgroups / "cpu" if controllers else cgroups
            yield from (root / each for each in (cgroup, *cgroup.parents))
