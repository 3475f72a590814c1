"""Turns an ONNX vision model into a TensorRT deployment, and serves it.

The public interface is the `fusedet` command, its HTTP routes, and the names in `__all__`. The
modules here are internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fusedet.errors import FusedetError
    from fusedet.repository.weights import read_wts, write_wts

__version__ = "0.1.0"
__all__ = ["FusedetError", "read_wts", "write_wts"]
_HOMES = {
    "FusedetError": "errors",
    "read_wts": "repository.weights",
    "write_wts": "repository.weights",
}


def __getattr__(name: str) -> Any:
    """On first use, so that each process loads only the libraries that it needs."""
    if name not in _HOMES:
        raise AttributeError(f"module 'fusedet' has no attribute {name!r}")
    return getattr(importlib.import_module(f"fusedet.{_HOMES[name]}"), name)
