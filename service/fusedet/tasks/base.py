"""What every task provides. docs/development.md shows how to add one.

Every process imports the tasks, so they import OpenCV and Pillow only where they use them.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from pydantic import BaseModel, Field

from fusedet.core.errors import Refusal
from fusedet.spec.model import ModelSpec
from fusedet.spec.options import Precision, TaskName
from fusedet.spec.params import NmsParams, pack_params
from fusedet.spec.tensor_io import TensorInfo
from fusedet.spec.tensors import Tensors, pack_tensors
from fusedet.tasks.params import Fields, ResolvedParams
from fusedet.vision.frames import GpuFrame
from fusedet.vision.geometry import Placement
from fusedet.vision.jpeg import PlainJpeg
from fusedet.vision.tiling import Window

if TYPE_CHECKING:
    from PIL.Image import Image

    from fusedet.tasks.export_form import ExportForm
    from fusedet.vision.drawing import Mark

Result = TypeVar("Result")
NO_IMAGE = Placement(0, 0, 0, 0, 0, 0)


class ModelInput(NamedTuple):
    """What a worker needs for one inference: a JPEG, a frame's place, pixels or tensors."""

    parts: Sequence[bytes | memoryview]  # to be joined
    size: int  # of all the parts
    placement: Placement = NO_IMAGE
    orientation: int | None = None  # None unless the GPU is to turn and resize it
    colours: int = 0  # 0 unless it is a `GpuFrame`

    @classmethod
    def for_gpu(cls, image: PlainJpeg | GpuFrame, placement: Placement) -> "ModelInput":
        colours = image.colours if isinstance(image, GpuFrame) else 0
        return cls(image.parts, sum(map(len, image.parts)), placement, image.orientation, colours)

    @classmethod
    def from_tensors(cls, tensors: Tensors, placement: Placement = NO_IMAGE) -> "ModelInput":
        parts = pack_tensors(tensors)
        return cls(parts, sum(map(len, parts)), placement)


class Label(BaseModel):
    class_id: int = Field(alias="class")
    name: str
    confidence: float


class Task(ABC):
    """Everything that depends on what a model does. An instance belongs to one model."""

    name: ClassVar[TaskName]
    noun: ClassVar[str]  # for messages, as in "There is no detector"
    params_type: ClassVar[type[BaseModel]] = NmsParams
    default_precision: ClassVar[Precision] = "fp16"
    has_recipes: ClassVar[bool] = False  # whether the recipe changes an exported graph
    takes_images: ClassVar[bool] = False  # True for an ImageTask
    has_default_route: ClassVar[bool] = False  # whether /v1/{task} goes to its first model
    finds_boxes: ClassVar[bool] = False  # whether its results are Detections
    shapes: ClassVar[str | None] = None  # what it finds besides an upright box

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec

    @classmethod
    @abstractmethod
    def describes(cls, spec: ModelSpec) -> bool:
        """Whether a model has this task."""

    @classmethod
    def route(cls) -> TaskName:
        """The task whose routes it answers on. That is its own, unless it extends another."""
        return cls.name

    @property
    @abstractmethod
    def summary(self) -> str:
        """What the model is, in one line."""

    @property
    def label(self) -> str:
        """A word or two for the log line that lists the served models."""
        return self.noun

    @abstractmethod
    def report(self) -> Iterator[tuple[str, str]]:
        """The titles and texts that `fusedet inspect` prints about how the model is served."""

    def log_notes(self, model_name: str) -> None:
        """Tells the user what may surprise them about the model, as it is loaded."""
        return None

    def mismatch(self, wanted: type["Task"]) -> str | None:
        """None if the model has the wanted task, or else the end of a sentence "It is ..."."""
        return None if isinstance(self, wanted) else f"not a {wanted.noun}"

    @property
    def also_serves_as(self) -> TaskName | None:
        """A second task that a server keeps for the model, because clients rely on it."""
        return None

    @property
    def may_be_outdated(self) -> bool:
        """Whether a stored plan with this task may be of a model that now has another too."""
        return False

    def with_preprocessing(self, changes: Mapping[str, Any]) -> ModelSpec | None:
        """The model with model.toml's [preprocess] applied, or None if it has no such settings."""
        return None

    @property
    def image_bytes(self) -> int:
        """The size of one prepared image, for which shared memory must have room."""
        return 0

    @abstractmethod
    def warm_up_batches(self, max_batch: int, takes_jpegs: bool) -> Iterator[list[ModelInput]]:
        """Made-up batches that a worker runs before it serves."""

    def collect(self, fields: Fields) -> dict[str, Any]:
        """Turns a query's or a form's fields into parameter values. None means not given."""
        return {name: value for name, value in fields if value is not None}

    def resolve(self, params: Any, model_name: str, mask_classes: int) -> ResolvedParams:
        """`mask_classes` is the length of the class mask in the backend's job records."""
        return ResolvedParams(params, pack_params(NmsParams(), None, mask_classes), tile=False)

    # The rest is for protocols that exchange tensors.
    params_apply_to_tensors: ClassVar[bool] = False  # If not, such a request's are ignored.
    splits_rows: bool = False  # whether each row of the inputs is a job of its own
    export_form: "ExportForm | None" = None  # if it also takes an image as a float tensor

    def export_metadata(self, outputs: Sequence[TensorInfo]) -> dict[str, Any] | None:
        """What Ultralytics' client must know, in order to read the model's `outputs`."""
        return None

    @property
    def input_tensors(self) -> Sequence[TensorInfo]:
        """The tensors that a client may send. Empty if the model takes only images."""
        return ()

    @property
    @abstractmethod
    def output_tensors(self) -> Sequence[TensorInfo]: ...


class ImageTask(Task, Generic[Result]):
    """A task that turns an image into a `Result`, which must have the image's `shape`."""

    takes_images = True
    can_draw: ClassVar[bool] = False
    can_track: ClassVar[bool] = False  # whether its results are `Detections`
    # For OpenAPI: one entry of `results`, and the names of an image's schema and the reply's.
    entry_schema: ClassVar[type[BaseModel]]
    schema_names: ClassVar[tuple[str, str]]

    @abstractmethod
    def prepare(self, pixels: np.ndarray) -> ModelInput:
        """Makes the model's input from upright RGB pixels."""

    def prepare_for_gpu(self, image: PlainJpeg | GpuFrame) -> ModelInput | None:
        """Makes an input that the GPU resizes itself. None if the task needs the pixels."""
        return None

    @abstractmethod
    def finish(
        self, inputs: Sequence[ModelInput], outputs: Sequence[memoryview], params: ResolvedParams
    ) -> Sequence[Result | Refusal]:
        """Turns the worker's output for each input into that image's result."""

    def finishes_slowly(self, outputs: Sequence[memoryview], params: ResolvedParams) -> bool:
        """Whether `finish` would hold up other requests, and so needs a thread."""
        return False

    def merge(
        self,
        windows: Sequence[Window],
        inputs: Sequence[ModelInput],
        outputs: Sequence[memoryview],
        params: ResolvedParams,
    ) -> Result:
        """Like `finish`, for the tiles of one image. Needed if `resolve` can ask for tiles."""
        raise NotImplementedError

    @staticmethod
    @abstractmethod
    def to_json(result: Result) -> list[dict[str, Any]]:
        """The `results` of one image in a reply."""

    @abstractmethod
    def to_tensors(self, results: Sequence[Result]) -> Tensors:
        """The results of a request's images as `output_tensors`."""

    def for_drawing(self, params: ResolvedParams) -> ResolvedParams:
        """The parameters that give a result in the form that `draw` needs."""
        return params

    def draw(self, pixels: np.ndarray, result: Result) -> "Image":
        """Needed if `can_draw` is set."""
        raise NotImplementedError

    def marks(self, result: Result) -> "list[Mark] | None":
        """What `draw` would paint, for the GPU. None if it would paint more than marks."""
        return None
