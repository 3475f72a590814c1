"""What every optimised graph and engine takes and gives, whichever recipe made it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator

from fusedet.core.errors import ModelError
from fusedet.spec.tensor_io import Profile, TensorIO, parse_sizes

MAX_DETECTIONS = 1000
MAX_BATCH = 256
MAX_MEGAPIXELS, MAX_TILES = 120, 64  # unless a server is told otherwise
UNUSED_LABEL = "N/A"  # as transformers names an id that is no class
OUTPUTS = ("selected_indices", "boxes", "scores")

Recipe = Literal["tuned", "standard", "native"]
Precision = Literal["fp16", "fp32"]
Task = Literal["detect", "classify", "tensors"]
BackendChoice = Literal["auto", "tensorrt", "cpu"]
Architecture = Literal["resnet18", "detr"]
FallbackCause = Literal["no_plugin_library", "build_failed", "build_crashed", "wrong_results"]
Fraction = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]
DetectionCount = Annotated[int, Field(ge=1, le=MAX_DETECTIONS)]


class NmsParams(BaseModel):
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
    precision: Precision | None = None  # None is FP16, or the file's own types for plain tensors.
    max_batch: int = 32
    optimization_level: int = 3


class Fallback(BaseModel):
    """A faster engine that was given up, and why."""

    recipe: Recipe
    precision: Precision
    cause: FallbackCause
    reason: str


class GraphOptions(BaseModel):
    """How a source is read. A change to any of these needs a new engine."""

    model_config = ConfigDict(frozen=True)

    arch: Architecture | None = None
    task: Task | None = None  # None goes by the model's structure.
    shapes: dict[str, str] = {}
    use_plugins: tuple[str, ...] = ()

    @field_validator("shapes")
    @classmethod
    def _spell_alike(cls, shapes: dict[str, str]) -> dict[str, str]:
        return {
            name: ",".join(f"{a}-{b}" if a < b else str(a) for a, b in parse_sizes(text))
            for name, text in sorted(shapes.items())
        }

    def chosen(self) -> dict[str, Any]:
        return self.model_dump(include=set(GraphOptions.model_fields), exclude_defaults=True)

    def over(self, others: "GraphOptions") -> "GraphOptions":
        return GraphOptions(**others.chosen() | self.chosen())


@dataclass(frozen=True)
class TensorSpec:
    dtype: type[np.generic]
    shape: tuple[int, ...]
    batched: bool = True

    def shape_for(self, batch: int) -> tuple[int, ...]:
        return (batch, *self.shape) if self.batched else self.shape


class DetectorIO(BaseModel):
    """The tensors of an optimised detector; docs/models.md describes each."""

    model_config = ConfigDict(frozen=True)

    height: int
    width: int
    classes: int
    candidates: int
    pixels: Literal["planes", "packed"] = "planes"
    selection: Literal["anchors", "slots"] = "anchors"
    suppresses: bool = True  # False for a model that is trained to need no NMS
    # Whether an image is stretched to fill the input, with Pillow's filter, and not letterboxed.
    stretches: bool = False
    unused_label: str | None = None  # A class of this name is a gap in the ids, and never found.
    from_greyscale: bool = False  # Whether the export takes one channel, which the graph makes.

    @property
    def image_size(self) -> tuple[int, int]:
        return self.height, self.width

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

    def profile(self, max_batch: int) -> Profile:
        usual = (max_batch + 1) // 2
        return {
            name: (spec.shape_for(1), spec.shape_for(usual), spec.shape_for(max_batch))
            for name, spec in self.inputs().items()
        }


class ModelSpec(BaseModel):
    """Stored in an optimised file's metadata, and in the manifest of each plan made from it."""

    model_config = ConfigDict(frozen=True)

    # 2 is for a layout that stretches, which a reader of 1 would letterbox.
    format_version: Literal[1, 2] = 1
    source_sha256: str
    recipe: Recipe
    layout: DetectorIO | TensorIO
    class_names: tuple[str, ...]
    defaults: NmsParams = NmsParams()
    plugins: dict[str, str] = {}
    exported_thresholds: dict[str, int | float] = {}  # of the NMS that an `nms=True` export had

    @property
    def task(self) -> Task:
        if isinstance(self.layout, DetectorIO):
            return "detect"
        return "classify" if self.layout.preprocessing else "tensors"

    @property
    def summary(self) -> str:
        layout, size = self.layout, " x ".join(map(str, self.layout.image_size or ()))
        if isinstance(layout, DetectorIO):
            kind = f"{self.recipe} recipe{'' if layout.suppresses else ', NMS-free'}"
            size = f"stretched to {size}" if layout.stretches else size
            size += " in greyscale" * layout.from_greyscale
        elif layout.preprocessing:
            kind = "a classifier"
        else:
            return f"plain tensors, since it is {layout.why_no_detector}"
        return f"{kind}, {size}, {layout.classes} classes"

    def unused_thresholds(self) -> str | None:
        """A note for the user, if the export's thresholds are not the defaults in force."""
        in_force = self.defaults.model_dump()
        if not (keys := [k for k, own in self.exported_thresholds.items() if own != in_force[k]]):
            return None
        own, used = (
            ", ".join(f"`{key} = {values[key]}`" for key in keys)
            for values in (self.exported_thresholds, in_force)
        )
        return (
            f"The defaults in force ({used}) differ from the thresholds of the export's NMS. "
            f"To use the export's, put these lines under [defaults] in model.toml: {own}."
        )

    def plugins_lacking_from(self, loaded: Mapping[str, str]) -> list[str]:
        return [f"{op} {wanted}" for op, wanted in self.plugins.items() if loaded.get(op) != wanted]

    def ids_of(self, wanted: int | str) -> list[int]:
        """Text is a name first, since some models name their classes with digits."""
        ids = [index for index, name in enumerate(self.class_names) if name == wanted]
        if not ids and re.fullmatch(r"[0-9]{1,9}", str(wanted)):
            ids = [int(wanted)]
        return [each for each in ids if each < self.layout.classes and each not in self.unused_ids]

    @property
    def unused_ids(self) -> list[int]:
        label = self.layout.unused_label if isinstance(self.layout, DetectorIO) else None
        return [index for index, name in enumerate(self.class_names) if name == label]

    def with_labels(self, labels: Sequence[str] | None) -> "ModelSpec":
        if labels is None:
            return self
        if len(labels) != self.layout.classes:
            raise ModelError(
                f"The model has {self.layout.classes} classes, but {len(labels)} labels were "
                "given. Give one label for each class, in the model's order."
            )
        return self.model_copy(update={"class_names": tuple(labels)})
