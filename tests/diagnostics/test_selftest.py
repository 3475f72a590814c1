import pytest

from tests.support.backends import backend_arguments, plugin_library
from tests.support.data import weights
from tests.support.server import run_fusedet

pytestmark = pytest.mark.gpu


def test_a_sound_machine_passes_with_a_detectors_plugins():
    backend_arguments("tuned")
    done = run_fusedet("selftest", "--model", weights(), "--plugin-library", plugin_library())
    print(done.stdout)
    assert done.returncode == 0 and done.stdout.count(" ok ") == 9, done.stderr
    samples = "".join(line for line in done.stdout.splitlines() if line.startswith("Sample"))
    layers = "SigmoidMul Reciprocal FusedConv PixelStem PixelAttention DetectHead NonMaxSuppression"
    assert [name for name in layers.split() if name not in samples] == []


def test_a_wrong_kernel_fails():
    backend_arguments("tuned")
    done = run_fusedet(
        "selftest", "--model", weights(), "--plugin-library", plugin_library("mutant")
    )
    assert done.returncode == 1 and "Sample, standard; yolo11n" in done.stderr, done.stdout
