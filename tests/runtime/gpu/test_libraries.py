"""Whether a compiled library has code for the GPU that is here."""

import pytest

from fusedet.runtime.gpu import installed
from tests.support.data import ROOT
from tests.support.networks import myplugin, saved
from tests.support.server import run_fusedet

pytestmark = pytest.mark.gpu


def compile_and_check(folder, *flags):
    source, library = ROOT / "examples/myplugin/myplugin.cu", folder / "libmyplugin.so"
    done = run_fusedet("ops", "compile", source, "-o", library, *flags)
    assert done.returncode == 0, done.stderr
    options = ["--plugin-library", library, "--model", saved(myplugin(), folder)]
    return run_fusedet("ops", "check", "MYPLUGIN", *options, CUDA_DISABLE_PTX_JIT=1)


def test_an_operator_runs_without_its_ptx(tmp_path):
    done = compile_and_check(tmp_path)
    assert done.returncode == 0, done.stderr


def test_a_library_for_another_gpu_is_refused(tmp_path):
    other = 90 if 75 in installed.compute_capabilities() else 75
    done = compile_and_check(tmp_path, f"--nvcc-flag=-gencode=arch=compute_{other},code=sm_{other}")
    assert done.returncode == 1 and "cannot run on this GPU" in done.stderr, done.stderr
