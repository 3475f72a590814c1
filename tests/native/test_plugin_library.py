import subprocess
import sys

import pytest

from fusedet.ops import OPERATORS
from fusedet.ops.library import Library
from tests.native import builds

_CREATE_WITH_LEAN_RUNTIME = """
import sys
import tensorrt_lean_bindings as trt

registry = trt.get_plugin_registry()
assert registry.load_library(sys.argv[1])
creator = registry.get_creator("SigmoidMul_TRT", "1", "fusedet")
plugin = creator.create_plugin("fused", trt.PluginFieldCollection([]), trt.TensorRTPhase.RUNTIME)
print(plugin.get_capability_interface(trt.PluginCapabilityType.CORE).plugin_name)
"""


@pytest.mark.parametrize("major", [8, 10, 11])
def test_each_adapter_compiles_and_has_every_operator(major):
    library = Library(builds.for_tensorrt("libplugins_{}.so", major))
    assert library.tensorrt_major == major
    assert library.versions == {name: operator.version for name, operator in OPERATORS.items()}


@pytest.mark.parametrize("major", [10, 11])
def test_the_lean_runtime_loads_the_library_and_creates_the_plugin(major):
    pytest.importorskip("tensorrt_lean_bindings")
    command = [
        sys.executable,
        "-c",
        _CREATE_WITH_LEAN_RUNTIME,
        builds.for_tensorrt("libplugins_{}.so", major),
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.strip().endswith("SigmoidMul_TRT"), done.stdout + done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("major", [10, 11])
def test_the_v3_adapter_enqueues(major):
    done = subprocess.run(
        [builds.for_tensorrt("v3_enqueue_{}", major)], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "passed\n"), done.stderr


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90", "sm_120"])
@pytest.mark.parametrize("kernel", ["letterbox", "gather", "check_scan"])
def test_the_service_kernels_compile_through_nvrtc(kernel, architecture):
    pytest.importorskip("cuda.bindings")
    from fusedet.runtime.gpu.kernels import compile_kernel

    binary = compile_kernel(kernel, architecture)
    assert binary.startswith(b"\x7fELF") and kernel.encode() in binary
