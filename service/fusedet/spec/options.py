"""The choices that decide how a model is read and how its engine is built."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, field_validator

from fusedet.spec.detr import DetrSettings
from fusedet.spec.tensor_io import parse_sizes

MAX_BATCH = 256

Recipe = Literal["tuned", "standard", "native"]
Precision = Literal["fp16", "fp32"]
TaskName = Literal["detect", "segment", "pose", "obb", "classify", "tensors"]
Architecture = Literal["resnet18", "detr"]
BackendChoice = Literal["auto", "tensorrt", "cpu"]
DecoderChoice = Literal["auto", "hardware", "cuda", "cpu"]
JpegDecoderName = Literal["nvjpeg", "cuda", "cpu"]  # the one in use
FallbackCause = Literal["no_plugin_library", "build_failed", "build_crashed", "wrong_results"]


class BuildOptions(BaseModel):
    """A plan folder's name hashes these fields, so adding one would rename every stored plan."""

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
    task: TaskName | None = None  # None goes by the model's structure.
    shapes: dict[str, str] = {}
    use_plugins: tuple[str, ...] = ()
    batchable: bool = False  # whether requests for plain tensors may share a batch
    detr: DetrSettings | None = None

    @field_validator("shapes")
    @classmethod
    def _normalise_shapes(cls, shapes: dict[str, str]) -> dict[str, str]:
        return {
            name: ",".join(f"{a}-{b}" if a < b else str(a) for a, b in parse_sizes(text))
            for name, text in sorted(shapes.items())
        }

    def chosen(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        return self.model_dump(include=set(GraphOptions.model_fields), exclude_defaults=True)

    def over(self, others: "GraphOptions") -> "GraphOptions":
        """These options, with `others` filling in the ones that are not set."""
        return GraphOptions(**others.chosen() | self.chosen())
