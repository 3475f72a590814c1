"""The inputs and outputs of a model that takes and gives named tensors, such as a classifier."""

import re
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from fusedet.core.errors import ModelError

FREE = -1
Shape = tuple[int, ...]
Profile = dict[str, tuple[Shape, Shape, Shape]]  # each input's minimum, optimal and maximum shape
_AXIS = re.compile(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*)?")
Level = Annotated[float, Field(allow_inf_nan=False)]
Spread = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def parse_sizes(text: str) -> list[tuple[int, int]]:
    """From "1-8,3,32-512" to each axis's minimum and maximum."""
    found = [_AXIS.fullmatch(axis) for axis in re.split("[,x]", text)]
    sizes = [(int(axis[1]), int(axis[2] or axis[1])) for axis in found if axis]
    if len(sizes) < len(found) or any(least > most for least, most in sizes):
        raise ValueError("give a size or a range for each axis, as in 1-8,3,32-512,32-512")
    return sizes


class TensorInfo(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    dtype: str  # NumPy's name
    shape: Shape
    sizes: tuple[tuple[int, int], ...] | None = None  # the limits of each axis, if it has any

    def __str__(self) -> str:
        spans = self.sizes or [(size, size) for size in self.shape]
        axes = ("any" if a == FREE else str(a) if a == b else f"{a}-{b}" for a, b in spans)
        return f"{self.name}: {self.dtype} [{', '.join(axes)}]"

    def allows(self, shape: Shape) -> bool:
        spans = self.sizes or [(size, size) for size in self.shape]
        return len(shape) == len(spans) and all(
            least == FREE or least <= size <= most
            for size, (least, most) in zip(shape, spans, strict=True)
        )

    def bounded(self, max_batch: int) -> "TensorInfo":
        if self.sizes is not None:
            return self
        if FREE in self.shape[1:]:
            example = ",".join(
                str(size) if size != FREE else "32-512" if axis else "1-8"
                for axis, size in enumerate(self.shape)
            )
            raise ModelError(
                f"TensorRT needs limits for the input {self}. Give them with "
                f"--shape {self.name}={example}, or under [shapes] in model.toml."
            )
        sizes = tuple((1, max_batch) if size == FREE else (size, size) for size in self.shape)
        return self.model_copy(update={"sizes": sizes})


class Preprocessing(BaseModel):
    """How an image becomes a classifier's input. The defaults are ImageNet's usual ones."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    crop: Annotated[float, Field(ge=0.25, le=1)] = 0.875  # the share of the shorter side
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    mean: tuple[Level, Level, Level] = (0.485, 0.456, 0.406)
    std: tuple[Spread, Spread, Spread] = (0.229, 0.224, 0.225)


class TensorIO(BaseModel):
    model_config = ConfigDict(frozen=True)
    # What DetectorIO computes is constant here.
    shares_iou: ClassVar[bool] = False
    format_version: ClassVar[Literal[1]] = 1
    workspace_pixels: ClassVar[int] = 0
    mask_classes: ClassVar[int] = 0
    nms_scores: ClassVar[int] = 0
    letterbox_stride: ClassVar[None] = None
    unused_label: ClassVar[None] = None
    extras: ClassVar[None] = None
    stretches: ClassVar[bool] = False
    detr: ClassVar[None] = None

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    why_no_detector: str = ""
    joins: bool = False  # Whether requests may share a batch: only if rows are known not to mix.
    # The rest is for classifiers.
    classes: int = 0
    preprocessing: Preprocessing | None = None
    gives_logits: bool = True

    @property
    def image_size(self) -> tuple[int, int] | None:
        return (self.inputs[0].shape[2], self.inputs[0].shape[3]) if self.preprocessing else None

    def bounded(self, max_batch: int) -> "TensorIO":
        """With limits on every axis, as an engine needs them."""
        inputs = tuple(each.bounded(max_batch) for each in self.inputs)
        return self.model_copy(update={"inputs": inputs})

    def profile(self, max_batch: int) -> Profile:
        shapes = {}
        for each in self.bounded(max_batch).inputs:
            least, most = (tuple(span[end] for span in each.sizes or ()) for end in (0, 1))
            # An image's middle size may not suit the model's strides, so only the batch is halved.
            usual = (*((a + b) // 2 for a, b in zip(least[:1], most[:1], strict=True)), *most[1:])
            shapes[each.name] = least, usual, most
        return shapes

    def sample(self, shapes: Mapping[str, Shape]) -> dict[str, np.ndarray]:
        """Random inputs that most models can take: positive fractions, and indices of 0 or 1."""
        random = np.random.default_rng(0)
        return {
            each.name: np.asarray(
                random.uniform(0.1, 1, shapes[each.name])
                if each.dtype.startswith("float")
                else random.integers(0, 2, shapes[each.name]),
                each.dtype,
            )
            for each in self.inputs
        }

    def sample_feeds(self) -> dict[str, np.ndarray]:
        """Random inputs of the largest shapes. An axis with no limit gets the size 2."""
        return self.sample(
            {
                each.name: tuple(largest for _, largest in each.sizes)
                if each.sizes
                else tuple(2 if size == FREE else size for size in each.shape)
                for each in self.inputs
            }
        )
