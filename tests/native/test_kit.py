"""The operator kit: declarations, the harness, and a user's own library."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from fusedet.core.errors import FusedetError, GpuError
from fusedet.diagnostics.operator_check import check_operator
from fusedet.diagnostics.operator_examples import examples_from
from fusedet.ops import OPERATORS
from fusedet.ops.attributes import deserialize, serialize
from fusedet.ops.library import Library
from fusedet.ops.operator import Definition
from tests.native import builds
from tests.support.backends import RUNTIMES, example_library
from tests.support.data import ROOT, lean_runtime
from tests.support.networks import myplugin, saved
from tests.support.server import environment, run_fusedet

BUILT_IN = sorted(OPERATORS)


@pytest.fixture(scope="module")
def examples():
    return examples_from(None)


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_kernel_matches_its_reference(device, examples, name):
    tried = check_operator(device.library, OPERATORS[name], examples.get(name, []))
    kinds = {
        "Reciprocal_TRT": ["float16", "float32", "float64"],
        "SigmoidMul_TRT": ["float16", "float32", "feature map"],
        "PixelStem_TRT": ["int32"],
        "ResNetStem_TRT": ["int32"],
        "DeformableAttention_TRT": ["float16", "float32"],
        "MultiHeadAttention_TRT": ["float16"],
    }
    assert [part.partition(" in ")[2] for part in tried.split(", ")] == kinds.get(
        name, ["feature map"]
    )


@pytest.mark.parametrize("name", BUILT_IN)
def test_python_knows_each_operator_as_it_is_declared(name):
    declared, operator = Library(builds.emulation()).declarations[name], OPERATORS[name]
    assert list(declared["attributes"]) == [*operator.attributes, *operator.stored_inputs]
    assert (declared["version"], declared["elementwise"]) == (
        operator.version,
        operator.elementwise,
    )
    if operator.elementwise:
        assert Definition.parse(declared["reference"]) == operator.define({})


def test_the_harness_finds_a_difference(device, monkeypatch):
    nearly = Definition.parse("(x) => (y) { a = Abs (x)  y = Reciprocal (a) }")
    wrong = replace(OPERATORS["Reciprocal_TRT"], define=lambda _: nearly)
    monkeypatch.setitem(OPERATORS, wrong.name, wrong)
    with pytest.raises(GpuError, match=r"With float16 \[32\], output 0 has -.* values differ"):
        check_operator(device.library, wrong, [])


def test_an_operator_with_attributes_needs_an_example(device):
    with pytest.raises(FusedetError, match="--model"):
        check_operator(device.library, OPERATORS["FusedConv_TRT"], [])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_reciprocal_is_numpys_to_the_bit(device, random, dtype):
    limits = np.finfo(dtype)
    special = [
        0.0,
        -0.0,
        np.inf,
        -np.inf,
        np.nan,
        limits.max,
        limits.tiny,
        limits.smallest_subnormal,
    ]
    x = np.array([*special, *random.normal(0, 50, 1001)], dtype)
    device.run("Reciprocal_TRT", [x], [y := np.empty_like(x)])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(y, expected := np.reciprocal(x))
    assert (np.signbit(y) == np.signbit(expected))[:4].all()


def test_an_elementwise_operator_takes_under_40_lines():
    assert len((ROOT / "kernels/reciprocal.cu").read_text().splitlines()) < 40


def test_attributes_go_into_a_plan_and_back():
    restored = deserialize(serialize({"text": "größer", "empty": "", "ints": [1, -2], "one": 0.5}))
    assert [np.asarray(each).tolist() for each in restored.values()] == [
        "größer",
        "",
        [1, -2],
        [0.5],
    ]


@pytest.mark.parametrize("text", ["", "y = Relu (x)", "(x) => (y) { y = Relu x }"])
def test_a_reference_that_cannot_be_read_is_refused(text):
    with pytest.raises(ValueError, match=r"write it as|Parse"):
        Definition.parse(text)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_users_operator_is_listed_and_checked(runtime, tmp_path):
    library = ["--plugin-library", example_library(runtime)]
    listed = run_fusedet("ops", *library).stdout
    assert all(name in listed for name in [*BUILT_IN, "MYPLUGIN"])
    assert "attr1: string, attr2: ints, attr3: float" in listed
    done = run_fusedet("ops", "check", "MYPLUGIN", *library, "--model", saved(myplugin(), tmp_path))
    assert done.returncode == 0 and "ok      9 cases in float32" in done.stdout, done.stderr


def test_a_library_compiles_outside_the_checkout_against_the_wheel(wheel, tmp_path):
    if not shutil.which("nvcc"):
        pytest.skip("nvcc is not installed")
    source, library = (
        shutil.copy(ROOT / "examples/myplugin/myplugin.cu", tmp_path),
        tmp_path / "a.so",
    )
    major, headers = max(builds.tensorrt_headers().items(), default=(None, None))
    root = ["--tensorrt-root", headers.parent] if headers else []
    done = run_fusedet("ops", "compile", source, "-o", library, *root, PYTHONPATH=wheel)
    assert "with MYPLUGIN" in done.stdout and str(ROOT / "plugins") not in done.stderr, done.stderr
    assert Library(library).versions == {"MYPLUGIN": "1"}
    if major and major >= 10:
        lean = environment(PYTHONPATH=lean_runtime("11.4"))
        script = "import sys, tensorrt_lean_bindings as trt; registry = trt.get_plugin_registry();"
        script += "registry.load_library(sys.argv[1]);"
        script += "assert registry.get_creator('MYPLUGIN', '1', 'fusedet')"
        subprocess.run([sys.executable, "-c", script, library], env=lean, check=True)
