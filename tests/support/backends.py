"""Arguments that make `fusedet serve` run real weights on each backend."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fusedet.repository.files import sha256_of
from tests.native import builds
from tests.support.data import CACHE, ROOT, weights
from tests.support.networks import saved
from tests.support.server import run_fusedet

BACKENDS = ["cpu", pytest.param("tuned", marks=pytest.mark.gpu)]
GPU_ENGINES = [
    pytest.param(each, marks=pytest.mark.gpu) for each in ("timed", "tuned", "standard", "native")
]
RUNTIMES = ["cpu", pytest.param("tensorrt", marks=pytest.mark.gpu)]


def example_library(runtime):
    """examples/myplugin, compiled as a user would. The CPU needs no nvcc."""
    if runtime == "cpu":
        return builds.emulated_example()
    from fusedet.runtime.gpu.tensorrt_api import installed_tensorrt

    major = installed_tensorrt().major
    if not (library := CACHE / f"libmyplugin_{major}.so").exists():
        if not (headers := builds.tensorrt_headers().get(major)):
            pytest.skip(f"no TensorRT {major} headers: set TensorRT_ROOT")
        source = ROOT / "examples/myplugin/myplugin.cu"
        done = run_fusedet("ops", "compile", source, "-o", library, TensorRT_ROOT=headers.parent)
        assert done.returncode == 0, done.stderr
    return library


def serving_arguments(runtime, folder, *libraries, recipe=None):
    """For a folder of model folders. On a GPU, builds them all at once first."""
    libraries = [*libraries, *([plugin_library()] if runtime == "tensorrt" else [])]
    loading = [word for library in libraries for word in ("--plugin-library", library)]
    loading += ["--recipe", recipe] if recipe else []

    def build(model):
        done = run_fusedet("build", model, "--optimization-level", 0, "--max-batch", 4, *loading)
        assert done.returncode == 0, f"{model.name}: {done.stderr}"

    if runtime == "tensorrt":
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(build, folder.iterdir()))
    return ["--model", folder, "--backend", runtime, "--no-build", "--http-processes", 1, *loading]


def model_folder(folder, source, settings=""):
    """`source` is a model, or a file."""
    folder.mkdir(parents=True)
    path = source if isinstance(source, Path) else saved(source, folder)
    (folder / "model.toml").write_text(f'source = "{path}"\n{settings}')


def plugin_library(kind="plugins"):
    from fusedet.runtime.gpu.tensorrt_api import installed_tensorrt

    return builds.for_tensorrt(f"lib{kind}_{{}}.so", installed_tensorrt().major)


def _timed_arguments():
    """The other engines are built at level 0, where no kernels are timed."""
    folder = CACHE / "timed/yolo11n"
    chosen = ["--optimization-level", 1, "--recipe", "tuned", "--plugin-library", plugin_library()]
    done = run_fusedet("build", weights(), "-o", folder, *chosen)
    assert done.returncode == 0, done.stderr
    assert any("PassingAnchors" in path.read_text() for path in folder.glob("plans/*/*.json"))
    return ["--model", folder, "--backend", "tensorrt", "--no-build", *chosen]


def backend_arguments(backend, library="plugins"):
    """`backend` is "cpu", a recipe for the GPU, or "timed" for `tuned` as users build it."""
    if backend == "cpu":
        return ["--model", weights(), "--backend", "cpu"]
    if backend == "timed":
        return _timed_arguments()

    def chosen(kind):
        return [
            "--recipe",
            backend,
            *([] if backend == "native" else ["--plugin-library", plugin_library(kind)]),
        ]

    if not any(CACHE.glob(f"plans/{sha256_of(weights())[:12]}/{backend}-fp16-*")):
        done = run_fusedet("build", weights(), "--optimization-level", 0, *chosen("plugins"))
        assert done.returncode == 0, done.stderr
    return ["--model", weights(), "--backend", "tensorrt", "--no-build", *chosen(library)]
