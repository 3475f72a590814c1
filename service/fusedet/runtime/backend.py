"""What the scheduler needs of a backend."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np
from pydantic import BaseModel

from fusedet.runtime.drawing_jobs import DRAWING, DRAWING_ID
from fusedet.spec.model import ModelKey, ModelSpec
from fusedet.spec.options import Fallback, JpegDecoderName, Precision
from fusedet.tasks.registry import task_of
from fusedet.vision.jpeg import PlainJpeg
from fusedet.vision.limits import MAX_GPU_JPEG_SIDE

UNDECODED = -1
MAX_JPEG_BYTES = 16 << 20  # for a backend that takes JPEGs
_MIN_JPEG_SIDE = 16
_MAX_DRAWING_BATCH = 32  # Inference waits for the worker while its files are encoded.
# Page-locks an address range for fast copies to the GPU, and returns a function that unlocks it.
Pin = Callable[[int, int], Callable[[], object]]


class BatchOutput(NamedTuple):
    """The arrays belong to the worker, which overwrites them in its next run."""

    counts: np.ndarray  # int32, one for each job: its number of rows, or UNDECODED
    rows: np.ndarray  # boxes for `Boxes.from_bytes`, or the bytes of packed tensors
    inference_seconds: float

    @property
    def row_bytes(self) -> int:
        return self.rows.itemsize * math.prod(self.rows.shape[1:])

    def discarding(self, undecoded: Sequence[int]) -> "BatchOutput":
        """Without the rows of the jobs at those positions."""
        is_kept = ~np.isin(np.arange(len(self.counts)), undecoded)
        counts = np.where(is_kept, self.counts, UNDECODED).astype(np.int32)
        return BatchOutput(counts, self.rows[is_kept.repeat(self.counts)], self.inference_seconds)


class Worker(Protocol):
    def run(self, jobs: np.ndarray) -> BatchOutput:
        """Runs a batch of one model's jobs. Only one thread may call it at a time.

        If the model `shares_iou`, all the jobs must have the same IoU threshold.
        """


class ServedModel(BaseModel):
    id: int = 0  # in job records; assigned by the process that loads the model
    name: str
    spec: ModelSpec
    precision: Precision
    max_batch: int  # jobs
    fallbacks: list[Fallback] = []
    other_shapes: list["ServedModel"] = []  # for `imgsz = "rect"`, with names and ids of their own

    @property
    def key(self) -> ModelKey:
        return ModelKey(self.name, task_of(self.spec).name)


class JobKind(NamedTuple):
    """Only jobs of one kind share a batch."""

    id: int  # in job records
    max_batch: int
    shares_iou: bool


class BackendInfo(BaseModel):
    backend: Literal["tensorrt", "cpu"]
    device: str
    runtime_version: str
    jpeg_decoder: JpegDecoderName = "cpu"
    max_jpeg_pixels: int = 0  # 0 where workers take pixels only
    takes_frames: bool = False  # whether workers can read a `GpuFrame`
    models: list[ServedModel]
    generation: int = 0  # counts a server's sets of models; each has its own inference processes
    default_model: str | None = None  # None stands for the first detector

    @property
    def engines(self) -> list[ServedModel]:
        """All that a job can name: each model, at each of its input shapes."""
        return [each for model in self.models for each in (model, *model.other_shapes)]

    @property
    def draws(self) -> bool:
        """Workers that decode JPEGs can also draw on them."""
        return self.jpeg_decoder != "cpu"

    @property
    def job_kinds(self) -> dict[ModelKey, JobKind]:
        """For each engine, and for drawing if the workers can draw."""
        kinds = {e.key: JobKind(e.id, e.max_batch, e.spec.layout.shares_iou) for e in self.engines}
        if self.draws:  # It decodes into an engine's buffers.
            room = max(e.max_batch if e.spec.layout.image_size else 0 for e in self.engines)
            kinds[DRAWING] = JobKind(DRAWING_ID, min(room, _MAX_DRAWING_BATCH), shares_iou=False)
        return kinds

    def takes(self, jpeg: PlainJpeg, max_bytes: int = MAX_JPEG_BYTES) -> bool:
        """Whether the workers can decode this JPEG themselves."""
        return (
            jpeg.width * jpeg.height <= self.max_jpeg_pixels
            and _MIN_JPEG_SIDE <= jpeg.width <= MAX_GPU_JPEG_SIDE
            and _MIN_JPEG_SIDE <= jpeg.height <= MAX_GPU_JPEG_SIDE
            and len(jpeg.parts[0]) + len(jpeg.parts[1]) <= max_bytes
        )

    @property
    def mask_classes(self) -> int:
        """The length of the class mask in job records, which fits every model."""
        return max(model.spec.layout.mask_classes for model in self.models)


@dataclass(frozen=True)
class Backend:
    """The loaded models, and the workers that run them."""

    info: BackendInfo
    workers: Sequence[Worker]
    pin: Pin | None = None
