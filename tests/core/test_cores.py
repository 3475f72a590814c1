import os

import pytest

from fusedet.core.cores import usable_cores


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
        ({"pod/box/cpu.max": "max 100000\n", "pod/cpu.max": "100000 100000\n"}, 1),
        ({"cpu.max": "900000 100000\n", "pod/box/cpu.max": "100000 100000\n"}, 1),
        ({"pod/other/cpu.max": "100000 100000\n"}, None),
        ({"cpu/old/cpu.cfs_quota_us": "100000\n", "cpu/old/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_a_containers_cpu_limit_counts(files, limit, tmp_path):
    (own := tmp_path / "own").write_text(
        "4:cpuset:/pod/other\n3:cpu,cpuacct:/old/box\n0::/pod/box\n"
    )
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path, own) == (limit or len(os.sched_getaffinity(0)))
