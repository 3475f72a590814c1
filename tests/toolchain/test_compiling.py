import importlib.util
import subprocess
from pathlib import Path

import pytest

from fusedet.core.errors import FusedetError, GpuError
from fusedet.ops import BUILT_IN_VERSIONS
from fusedet.ops.library import Library
from fusedet.toolchain import compiling, libraries, nvcc
from fusedet.toolchain.nvcc import Nvcc, find_nvcc
from tests.native import builds
from tests.support.data import ROOT


def compiler(folder, release):
    (path := folder / f"nvcc-{release}").write_text(f"#!/bin/sh\necho release {release} sm_75\n")
    path.chmod(0o755)
    return path


def test_the_compiler_is_no_newer_than_the_driver(tmp_path, monkeypatch):
    old, new, fitting = (compiler(tmp_path, each) for each in ("11.5", "13.0", "12.4"))
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    monkeypatch.setattr(nvcc, "_installed", lambda: [tmp_path / "gone", old, new, fitting])
    assert (find_nvcc(13).path, find_nvcc(12).path) == (new, fitting)
    fitting.unlink()
    with pytest.raises(FusedetError, match=r"no nvcc for CUDA 12.*compiler-cu12"):
        find_nvcc(12)


def test_no_host_compiler_is_named(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(FusedetError, match=r"Install g\+\+"):
        find_nvcc(13)


@pytest.mark.parametrize(
    ("gpu", "code"), [(89, "89,code=sm_89"), (87, "86,code=sm_86"), (120, "90,code=compute_90")]
)
def test_a_gpu_gets_real_code_if_the_compiler_has_any_for_it(gpu, code):
    old = Nvcc(Path("nvcc"), 12, (75, 80, 86, 89, 90))
    assert old.code_for([gpu]) == [f"-gencode=arch=compute_{code}"]


@pytest.fixture
def real_compiler():
    try:
        return find_nvcc(13)
    except FusedetError as error:
        pytest.skip(str(error))


def test_a_users_operator_gets_real_code_for_the_present_gpu(real_compiler, tmp_path):
    source, library = ROOT / "kernels/reciprocal.cu", tmp_path / "a.so"
    subprocess.run(compiling.operators_command([source], library, None, [90], 13, []), check=True)
    assert b"-arch sm_90" in library.read_bytes()


def test_the_wheels_sources_are_the_checkouts(wheel):
    def sources(parent):
        found = (each for name in ("kernels", "plugins") for each in (parent / name).rglob("*.*"))
        return {each.relative_to(parent): each.read_bytes() for each in found}

    assert sources(wheel / "fusedet") == sources(ROOT)


def test_the_library_compiles_once_into_the_cache_and_is_found(
    real_compiler, tmp_path, monkeypatch
):
    major, headers = max(builds.tensorrt_headers().items(), default=(0, None))
    if not headers:  # Everything but the adapter, then.
        adapters = compiling._adapters(for_tensorrt=False)
        monkeypatch.setattr(compiling, "_adapters", lambda for_tensorrt: adapters)
        monkeypatch.setattr(compiling, "find_headers", lambda *_: None)
        monkeypatch.setattr(compiling, "headers_major", lambda _: 0)
    monkeypatch.setenv("FUSEDET_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(libraries, "_INSTALLED", ())
    path = compiling.compile_built_in([86], 13, major, headers)
    written = path.stat().st_ino
    assert compiling.compile_built_in([86], 13, major, headers).stat().st_ino == written
    (library,) = libraries.load_libraries([])
    assert (library.path, library.tensorrt_major) == (path, major)
    assert library.versions == BUILT_IN_VERSIONS


def test_a_library_that_does_not_fit_is_refused_if_given_and_else_passed_over(
    tmp_path, monkeypatch
):
    broken, unfit = (tmp_path / name / libraries.LIBRARY_FILE for name in ("a", "b"))
    for path, content in ((broken, b"no library"), (unfit, builds.emulation().read_bytes())):
        path.parent.mkdir()
        path.write_bytes(content)
    monkeypatch.setenv("FUSEDET_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(libraries, "_INSTALLED", (broken.parent, unfit.parent))
    assert [each.path for each in libraries.load_libraries([])] == [unfit]
    assert libraries.load_libraries([], lambda each: each.require_tensorrt(10)) == []
    with pytest.raises(GpuError, match=r"without TensorRT, and TensorRT 10.*fusedet plugins build"):
        libraries.load_libraries([unfit], lambda each: each.require_tensorrt(10))


@pytest.mark.parametrize(
    ("compiled", "fitting"), [(8, [8, 9]), (10, [10, 11]), (11, [10, 11]), (12, [12])]
)
def test_which_tensorrts_a_library_fits(compiled, fitting):
    library, accepted = Library(builds.emulation()), []
    library.tensorrt_major = compiled
    for major in range(8, 13):
        try:
            library.require_tensorrt(major)
            accepted.append(major)
        except GpuError as error:
            assert f"for TensorRT {compiled}, and TensorRT {major} is installed" in str(error)
    assert accepted == fitting


@pytest.mark.parametrize(
    ("driver", "extra"), [("580.65.06", "gpu"), ("525.60.13", "gpu-cu12"), ("No devices", "")]
)
def test_make_serve_chooses_its_packages_from_the_driver(driver, extra, tmp_path):
    (tool := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho {driver}; echo {driver}\n")
    tool.chmod(0o755)
    command = ["make", "--dry-run", "serve", f"VENV={tmp_path}/venv"]
    path = {"PATH": f"{tmp_path}:/usr/bin:/bin"}
    steps = subprocess.check_output(command, cwd=ROOT, env=path, text=True)
    assert f"touch {tmp_path}/venv/installed-{extra}\n" in steps
