import re
import subprocess
import sys

import pytest

from fusedet.ops import OPERATORS
from fusedet.ops.library import Library
from tests.native import builds
from tests.support.data import lean_runtime
from tests.support.server import environment

_IN_A_LEAN_RUNTIME = """
import ctypes, sys
from pathlib import Path
import tensorrt_lean_bindings as trt
from fusedet.ops.library import Library
from fusedet.runtime.gpu.plugin_libraries import register
from fusedet.runtime.gpu.tensorrt_api import TensorRt

api, library = TensorRt(trt), Library(Path(sys.argv[1]))
library.require_tensorrt(api.major)
runtime = trt.Runtime(api.logger)  # which gives plugins a logger to find
# With no GPU the runtime is null, and TensorRT's bindings would crash in freeing it.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(runtime))
register(api, library)

def create(name):
    creator = trt.get_plugin_registry().get_creator(name, "1", "fusedet")
    return creator.create_plugin("node", trt.PluginFieldCollection([]), trt.TensorRTPhase.RUNTIME)

plugin = create("SigmoidMul_TRT")
print(plugin.get_capability_interface(trt.PluginCapabilityType.CORE).plugin_name)
print(create("FusedConv_TRT"), api.failure("failed", ""))
"""


@pytest.mark.parametrize("major", [8, 10, 11])
def test_each_adapter_compiles_and_has_every_operator(major):
    library = Library(builds.for_tensorrt("libplugins_{}.so", major))
    assert library.tensorrt_major == major
    assert library.versions == {name: operator.version for name, operator in OPERATORS.items()}


@pytest.mark.parametrize("runtime", ["10.16", "11.4"])
@pytest.mark.parametrize("major", [10, 11])
def test_one_file_works_in_each_lean_runtime_and_reports_an_error(major, runtime):
    library = builds.for_tensorrt("libplugins_{}.so", major)
    done = subprocess.run(
        [sys.executable, "-c", _IN_A_LEAN_RUNTIME, library],
        env=environment(PYTHONPATH=lean_runtime(runtime)),
        capture_output=True,
        text=True,
    )
    expected = rf"SigmoidMul_TRT\nNone TensorRT {runtime}\S* failed \(.*FusedConv_TRT: .+\)"
    assert done.returncode == 0 and re.search(expected, done.stdout), done.stdout + done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("major", [10, 11])
def test_the_v3_adapter_enqueues(major):
    done = subprocess.run(
        [builds.for_tensorrt("v3_enqueue_{}", major)], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "passed\n"), done.stderr


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90", "sm_120"])
@pytest.mark.parametrize("file", sorted(e.name for e in builds.ROOT.glob("kernels/nvrtc/*.cu")))
def test_the_service_kernels_compile_through_nvrtc(file, architecture):
    pytest.importorskip("cuda.bindings")
    from fusedet.runtime.gpu.kernels import compile_kernel

    source = builds.ROOT / "kernels/nvrtc" / file
    binary = compile_kernel(source.stem, architecture)
    entries = re.findall(r"__global__ void (?:__launch_bounds__\S+ )?(\w+)", source.read_text())
    assert binary.startswith(b"\x7fELF") and entries
    assert all(each.encode() in binary for each in entries)
