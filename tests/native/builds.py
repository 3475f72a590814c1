"""Compiles the libraries and programs that tests drive, or skips with the reason."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from fusedet.repository.files import build_lock
from fusedet.toolchain.headers import headers_major

ROOT = Path(__file__).parents[2]


def tensorrt_headers():
    """Include folders by major version, from TensorRT_ROOT and FUSEDET_TEST_HEADERS."""
    roots = [os.getenv("TensorRT_ROOT"), *os.getenv("FUSEDET_TEST_HEADERS", "").split(":")]  # noqa: SIM112
    folders = (Path(root, "include").resolve() for root in filter(None, roots))
    return {headers_major(folder): folder for folder in folders}


def _cmake(source, name, *settings):
    if not shutil.which("cmake"):
        pytest.skip("CMake is not installed")
    folder = ROOT / "build" / name
    for arguments in (
        ["-S", ROOT / source, "-B", folder, *settings],
        ["--build", folder, "--parallel", str(os.cpu_count())],
    ):
        with build_lock(folder):  # Tests run in several processes.
            done = subprocess.run(["cmake", *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    return folder


@functools.cache
def emulation():
    return _cmake("tests/native/emulation", "emulation") / "libemulated.so"


@functools.cache
def _native_folder():
    if prebuilt := os.getenv("FUSEDET_TEST_NATIVE"):
        return Path(prebuilt)
    if not shutil.which("nvcc"):
        pytest.skip("nvcc is not installed")
    headers = ";".join(f"{major}={folder}" for major, folder in tensorrt_headers().items())
    architectures = os.getenv("CUDAARCHS", "75-real;90")
    return _cmake(
        "tests/native",
        "native",
        "-DCMAKE_BUILD_TYPE=Release",
        f"-DCMAKE_CUDA_ARCHITECTURES={architectures}",
        f"-DTENSORRT_HEADERS={headers}",
    )


def emulated_example():
    return emulation().with_name("libemulated_example.so")


def operators_alone():
    """With no TensorRT adapter."""
    return _native_folder() / "liboperators_alone.so"


def for_tensorrt(pattern, major):
    """A file compiled against one TensorRT's headers, such as libplugins_{}.so."""
    path = _native_folder() / pattern.format(major)
    # Without the headers, a file in the build folder is left over from older sources.
    if not (path.exists() if os.getenv("FUSEDET_TEST_NATIVE") else major in tensorrt_headers()):
        pytest.skip(f"no TensorRT {major} headers: set TensorRT_ROOT or FUSEDET_TEST_HEADERS")
    return path
