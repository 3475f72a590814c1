"""What the scheduler needs of a backend."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from pydantic import BaseModel

from fusedet.spec.model import DetectorIO, Fallback, ModelSpec, Precision
from fusedet.vision.jpeg import PlainJpeg

UNDECODED = -1
MAX_JPEG_BYTES = 16 << 20  # for a backend that takes JPEGs
_MAX_JPEG_SIDE, _MIN_JPEG_SIDE = 16384, 16
# Makes an address range quick to read from, until the function that it returns is called.
Pin = Callable[[int, int], Callable[[], object]]


@dataclass(frozen=True)
class Outcome:
    """The arrays belong to the worker, and hold until its next run."""

    counts: np.ndarray  # int32, one for each job: its number of rows, or UNDECODED
    # A detector's are float32 x1, y1, x2, y2, confidence, class, in the network's pixels.
    # Any other model's are the bytes of packed tensors.
    rows: np.ndarray
    inference_seconds: float


class Worker(Protocol):
    def run(self, jobs: np.ndarray) -> Outcome:
        """Runs jobs of one model, and of one IoU if it shares that. One thread at a time."""


class ServedModel(BaseModel):
    name: str
    spec: ModelSpec
    precision: Precision
    max_batch: int  # jobs
    fallbacks: list[Fallback] = []

    @classmethod
    def of(cls, name: str, spec: ModelSpec, precision: Precision, most: int) -> "ServedModel":
        layout = spec.layout
        max_batch = most if isinstance(layout, DetectorIO) or layout.joins else 1
        return cls(name=name, spec=spec, precision=precision, max_batch=max_batch)


class BackendInfo(BaseModel):
    backend: Literal["tensorrt", "cpu"]
    device: str
    runtime_version: str
    max_jpeg_pixels: int = 0  # 0 where workers take pixels only
    models: list[ServedModel]

    def takes(self, jpeg: PlainJpeg, max_bytes: int = MAX_JPEG_BYTES) -> bool:
        return (
            jpeg.width * jpeg.height <= self.max_jpeg_pixels
            and _MIN_JPEG_SIDE <= jpeg.width <= _MAX_JPEG_SIDE
            and _MIN_JPEG_SIDE <= jpeg.height <= _MAX_JPEG_SIDE
            and len(jpeg.parts[0]) + len(jpeg.parts[1]) <= max_bytes
        )

    @property
    def max_classes(self) -> int:
        described = (model.spec for model in self.models)
        return max((each.layout.classes for each in described if each.task == "detect"), default=0)


@dataclass(frozen=True)
class Backend:
    """Loaded and warmed up."""

    info: BackendInfo
    workers: Sequence[Worker]
    pin: Pin | None = None
