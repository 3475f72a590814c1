import functools

import pytest

from fusedet.errors import GpuError


@functools.cache
def _why_no_gpu():
    try:
        from fusedet.runtime.gpu.cuda import count_gpus

        count_gpus()
    except GpuError as error:
        return str(error)
    return None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := _why_no_gpu()):
        pytest.skip(reason)
