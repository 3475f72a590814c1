"""Arguments that make `fusedet serve` run real weights on each backend."""

import pytest

from tests.native import builds
from tests.support.data import CACHE, weights
from tests.support.server import run_fusedet

BACKENDS = ["cpu", pytest.param("tuned", marks=pytest.mark.gpu)]
GPU_RECIPES = [
    pytest.param(recipe, marks=pytest.mark.gpu) for recipe in ("tuned", "standard", "native")
]


def plugin_library(kind="plugins"):
    from fusedet.runtime.gpu.tensorrt_api import installed_tensorrt

    return builds.for_tensorrt(f"lib{kind}_{{}}.so", installed_tensorrt().major)


def backend_arguments(backend, library="plugins"):
    """`backend` is "cpu", or a recipe for the GPU."""
    if backend == "cpu":
        return ["--model", weights(), "--backend", "cpu"]

    def chosen(kind):
        return [
            "--recipe",
            backend,
            *([] if backend == "native" else ["--plugin-library", plugin_library(kind)]),
        ]

    if not any(CACHE.glob(f"plans/*/{backend}-fp16-*")):
        done = run_fusedet("build", weights(), "--optimization-level", 0, *chosen("plugins"))
        assert done.returncode == 0, done.stderr
    return ["--model", weights(), "--backend", "tensorrt", "--no-build", *chosen(library)]
