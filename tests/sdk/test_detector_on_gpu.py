"""What only a GPU shows of `Detector`."""

import os
import subprocess
import sys
from unittest import mock

import pytest

import fusedet
from fusedet.core.errors import GpuError
from tests.support import data
from tests.support.backends import backend_arguments, plugin_library
from tests.support.images import blank
from tests.support.server import environment

pytestmark = pytest.mark.gpu
_FORKING = """
import os, sys, numpy as np, fusedet
def make():
    return fusedet.Detector(sys.argv[1], backend="tensorrt", plugin_libraries=sys.argv[2:])
detector, picture = make(), np.zeros((8, 8, 3), np.uint8)
if os.fork():
    print("status", os.wait()[1], detector.detect(picture).shape)
else:
    for call in (lambda: detector.detect(picture), make):
        try:
            call()
        except fusedet.FusedetError as error:
            print(error)
"""


@pytest.fixture(autouse=True)
def stored_plan():
    backend_arguments("tuned")


def test_an_engine_that_cannot_be_captured_still_runs():
    with (
        mock.patch.dict(os.environ, environment()),
        mock.patch("fusedet.runtime.gpu.cuda.Stream.capture", side_effect=GpuError("no")) as refuse,
        fusedet.Detector(data.weights(), plugin_libraries=[plugin_library()]) as detector,
    ):
        found = [detector.detect(data.bus()), *detector.detect_many([blank(), data.bus()] * 2)]
    assert refuse.called and list(map(len, found)) == [5, 0, 5, 0, 5]


def test_after_a_fork_old_and_new_detectors_say_why_not():
    command = [sys.executable, "-c", _FORKING, data.weights(), plugin_library()]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=120)
    for said in ("cannot be used after a fork", "forked after CUDA had started", "status 0 (8, 8)"):
        assert said in done.stdout, done.stdout + done.stderr
