"""Finds the CUDA and C++ sources: a wheel has them inside the package, and a checkout beside it."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def package_path(relative: str) -> Path:
    in_wheel = _PACKAGE / relative
    return in_wheel if in_wheel.exists() else _PACKAGE.parents[1] / relative
