"""What every optimised graph and engine takes and gives, whichever recipe made it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from fusedet.errors import ModelError

MAX_DETECTIONS = 1000
OUTPUTS = ("selected_indices", "boxes", "scores")

Recipe = Literal["tuned", "standard", "native"]
Precision = Literal["fp16", "fp32"]
Fraction = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]
DetectionCount = Annotated[int, Field(ge=1, le=MAX_DETECTIONS)]


class Parameters(BaseModel):
    """What a request may choose, and a model may set defaults for."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    conf: Fraction = 0.25
    iou: Fraction = 0.7
    max_det: DetectionCount = 300
    classes: tuple[int | str, ...] | None = None
    agnostic_nms: bool = False


class BuildOptions(BaseModel):
    model_config = ConfigDict(frozen=True)

    recipe: Recipe | None = None  # None is the fastest that the plugins at hand allow.
    precision: Precision = "fp16"
    max_batch: int = 32
    optimization_level: int = 3


@dataclass(frozen=True)
class TensorSpec:
    dtype: type[np.generic]
    shape: tuple[int, ...]
    batched: bool = True

    def shape_for(self, batch: int) -> tuple[int, ...]:
        return (batch, *self.shape) if self.batched else self.shape


class Layout(BaseModel):
    """The tensors of an optimised graph; docs/models.md describes each."""

    model_config = ConfigDict(frozen=True)

    height: int
    width: int
    classes: int
    candidates: int
    pixels: Literal["planes", "packed"] = "planes"
    selection: Literal["anchors", "slots"] = "anchors"

    @property
    def shares_iou(self) -> bool:
        return self.selection == "anchors"

    def parameter_inputs(self) -> dict[str, TensorSpec]:
        return {
            "conf": TensorSpec(np.float32, ()),
            "iou": TensorSpec(np.float32, (1,), batched=False)
            if self.shares_iou
            else TensorSpec(np.float32, ()),
            **({} if self.shares_iou else {"max_det": TensorSpec(np.int32, ())}),
            "agnostic": TensorSpec(np.int32, ()),
            "class_mask": TensorSpec(np.int32, (self.classes,)),
        }

    def inputs(self) -> dict[str, TensorSpec]:
        images = (
            TensorSpec(np.int32, (self.height, self.width))
            if self.pixels == "packed"
            else TensorSpec(np.float32, (3, self.height, self.width))
        )
        return {"images": images, **self.parameter_inputs()}


class Description(BaseModel):
    """Stored in an optimised file's metadata, and in the manifest of each plan made from it."""

    model_config = ConfigDict(frozen=True)

    format_version: Literal[1] = 1
    source_sha256: str
    recipe: Recipe
    layout: Layout
    class_names: tuple[str, ...]
    defaults: Parameters = Parameters()
    plugins: dict[str, str] = {}

    def ids_of(self, wanted: int | str) -> list[int]:
        """Text is a name first, since some models name their classes with digits."""
        if isinstance(wanted, str):
            if named := [index for index, name in enumerate(self.class_names) if name == wanted]:
                return named
            if not re.fullmatch(r"[0-9]{1,9}", wanted):
                return []
        return [int(wanted)] if 0 <= int(wanted) < self.layout.classes else []

    def with_labels(self, labels: Sequence[str] | None) -> "Description":
        if labels is None:
            return self
        if len(labels) != self.layout.classes:
            raise ModelError(
                f"The model has {self.layout.classes} classes, but {len(labels)} labels were "
                "given. Give one label for each class, in the model's order."
            )
        return self.model_copy(update={"class_names": tuple(labels)})
