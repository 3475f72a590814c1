import functools
import shutil
import subprocess
import sys

import hypothesis
import pytest

from fusedet.core.errors import GpuError
from fusedet.runtime.gpu.tensorrt_api import installed_tensorrt
from tests.support.data import ROOT
from tests.support.networks import detector, saved

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@functools.cache
def _why_no_gpu():
    try:
        from fusedet.runtime.gpu.cuda import count_gpus

        count_gpus()
        installed_tensorrt()
    except GpuError as error:
        return str(error)
    return None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := _why_no_gpu()):
        pytest.skip(reason)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A model that loads and runs at once."""
    return saved(
        detector(names={0: "cat", 1: "dog", 2: "sea lion"}), tmp_path_factory.mktemp("model")
    )


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """The folder of an unpacked wheel."""
    pytest.importorskip("hatchling")
    folder = tmp_path_factory.mktemp("wheel")
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(command, cwd=ROOT, check=True)
    shutil.unpack_archive(*folder.glob("*.whl"), folder, "zip")
    return folder
