"""Turns an ONNX vision model into a TensorRT deployment, and serves it.

The public interface is the `fusedet` command, its HTTP routes, and the names in `__all__`. The
modules here are internal.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from fusedet.core.version import __version__ as __version__

if TYPE_CHECKING:
    from fusedet.core.errors import FusedetError, Refusal
    from fusedet.repository.weights import read_wts, write_wts
    from fusedet.sdk.client import Client
    from fusedet.sdk.detector import Detector
    from fusedet.sdk.events import StreamEvent
    from fusedet.tasks.classification import Classification
    from fusedet.tasks.detections import Detection, Detections

# ONNX Runtime would report to its maker, from a thread that makes a forked process hang at exit.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "Classification",
    "Client",
    "Detection",
    "Detections",
    "Detector",
    "FusedetError",
    "Refusal",
    "StreamEvent",
    "read_wts",
    "write_wts",
]
_HOMES = {
    "Classification": "tasks.classification",
    "Client": "sdk.client",
    "Detection": "tasks.detections",
    "Detections": "tasks.detections",
    "Detector": "sdk.detector",
    "FusedetError": "core.errors",
    "Refusal": "core.errors",
    "StreamEvent": "sdk.events",
    "read_wts": "repository.weights",
    "write_wts": "repository.weights",
}


def __getattr__(name: str) -> Any:
    """On first use, so that each process loads only the libraries that it needs."""
    if name not in _HOMES:
        raise AttributeError(f"module 'fusedet' has no attribute {name!r}")
    return getattr(importlib.import_module(f"fusedet.{_HOMES[name]}"), name)
