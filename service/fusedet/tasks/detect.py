"""Object detection: an image in, boxes with classes and confidences out."""

import logging
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from pydantic import BaseModel, Field

from fusedet.core.errors import Refusal
from fusedet.spec.detector_io import DetectorIO
from fusedet.spec.model import ModelSpec
from fusedet.spec.options import TaskName
from fusedet.spec.params import (
    AS_BITS,
    AS_OUTLINES,
    AS_TILE_BITS,
    MAX_DETECTIONS,
    NO_MASKS,
    NmsParams,
    pack_params,
)
from fusedet.spec.tensor_io import FREE, TensorInfo
from fusedet.spec.tensors import Tensors
from fusedet.tasks.base import ImageTask, Label, ModelInput
from fusedet.tasks.classes import kept_class_ids, split_classes, split_thresholds
from fusedet.tasks.detections import DETECT, Detections, to_json
from fusedet.tasks.export_form import ExportForm
from fusedet.tasks.params import Fields, ResolvedParams
from fusedet.tasks.thresholds import thresholds_by_id
from fusedet.vision.boxes import BYTES_PER_BOX, Boxes
from fusedet.vision.frames import GpuFrame
from fusedet.vision.geometry import Placement, place_image
from fusedet.vision.jpeg import PlainJpeg, read_plain_jpeg
from fusedet.vision.tiling import Window, merge_windows

if TYPE_CHECKING:
    from PIL.Image import Image

    from fusedet.vision.drawing import Mark

_log = logging.getLogger(__name__)
_OUTPUT_TENSORS = (
    TensorInfo(name="counts", dtype="int32", shape=(FREE,)),
    TensorInfo(name="boxes", dtype="float32", shape=(FREE, FREE, 4)),
    TensorInfo(name="scores", dtype="float32", shape=(FREE, FREE)),
    TensorInfo(name="classes", dtype="int32", shape=(FREE, FREE)),
    TensorInfo(name="labels", dtype="object", shape=(FREE, FREE)),
)


class DetectParams(NmsParams):
    tile: bool = Field(default=False, description="Also search in tiles, to find small objects.")
    masks: Literal["outline", "rle", "none"] = Field(
        default="outline",
        description="A segmentation model's masks as polygons, as COCO's run lengths, or left out.",
    )

    @property
    def mask_form(self) -> int:
        if self.masks == "none":
            return NO_MASKS
        if self.tile:
            return AS_TILE_BITS
        return AS_OUTLINES if self.masks == "outline" else AS_BITS


class Box(BaseModel):
    """Two opposite corners, or all four of an oriented box, in the pixels of the upright image."""

    x1: float
    y1: float
    x2: float
    y2: float
    x3: float | None = None
    y3: float | None = None
    x4: float | None = None
    y4: float | None = None


class Segments(BaseModel):
    """A mask's outline."""

    x: list[float]
    y: list[float]


class Keypoints(BaseModel):
    x: list[float]
    y: list[float]
    visible: list[float] | None = None


class Rle(BaseModel):
    """A mask in COCO's compressed run-length encoding."""

    size: tuple[int, int]
    counts: str


class Detection(Label):
    box: Box
    segments: Segments | None = None
    rle: Rle | None = None
    keypoints: Keypoints | None = None


def prepare_image(io: DetectorIO, image: np.ndarray | PlainJpeg | GpuFrame) -> ModelInput:
    """Pixels are resized here. The others are left for the GPU."""
    if not isinstance(image, np.ndarray):
        placement = place_image(image.width, image.height, io.width, io.height, io.stretches)
        return ModelInput.for_gpu(image, placement)
    from fusedet.vision.letterbox import resize_to_fit

    placement = place_image(image.shape[1], image.shape[0], io.width, io.height, io.stretches)
    pixels = np.ascontiguousarray(resize_to_fit(image, placement, io.antialiases)).reshape(-1)
    return ModelInput([pixels.data], pixels.size, placement)


class DetectTask(ImageTask[Detections]):
    name: ClassVar[TaskName] = DETECT
    noun = "detector"
    params_type, entry_schema = DetectParams, Detection
    schema_names = "ImageResults", "Detections"
    has_recipes = can_draw = can_track = has_default_route = params_apply_to_tensors = True
    finds_boxes, _is_oriented = True, False

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        assert isinstance(spec.layout, DetectorIO)
        self.io = spec.layout
        self.export_form = None if self.io.extras else ExportForm(self.io.image_size)

    @classmethod
    def describes(cls, spec: ModelSpec) -> bool:
        return isinstance(spec.layout, DetectorIO) and not spec.layout.extras

    @classmethod
    def route(cls) -> TaskName:
        return DETECT

    @property
    def summary(self) -> str:
        io = self.io
        recipe = f"{self.spec.recipe} recipe{'' if io.suppresses else ', NMS-free'}"
        size = f"{'stretched to ' * io.stretches}{io.height} x {io.width}"
        return f"{recipe}, {size}{' in greyscale' * io.from_greyscale}, {io.classes} classes"

    @property
    def label(self) -> str:
        return self.spec.recipe

    def report(self) -> Iterator[tuple[str, str]]:
        yield "Served as", f"a {self.noun}: {self.summary}"
        if self.io.detr:
            yield from self.io.detr.report()
        if note := self._unused_thresholds():
            yield "Thresholds", note

    def log_notes(self, model_name: str) -> None:
        if note := self._unused_thresholds():
            _log.warning("%s: %s", model_name, note)

    @property
    def also_serves_as(self) -> TaskName | None:
        """Version 0.1.0 served greyscale detectors and DETR's relatives as plain tensors."""
        return "tensors" if self.io.from_greyscale or self.io.detr else None

    @property
    def image_bytes(self) -> int:
        return self.io.input_pixels * 3

    def warm_up_batches(self, max_batch: int, takes_jpegs: bool) -> Iterator[list[ModelInput]]:
        """A full batch is among them, so that a lack of memory shows at start-up."""
        import cv2

        pixels = np.random.default_rng(0).integers(0, 256, (*self.io.image_size, 3), np.uint8)
        jpeg = read_plain_jpeg(cv2.imencode(".jpg", pixels)[1].tobytes()) if takes_jpegs else None
        image = prepare_image(self.io, jpeg or pixels)
        return ([image] * size for size in {max_batch, 1})

    def collect(self, fields: Fields) -> dict[str, Any]:
        """Repeated `classes` add up, and so do repeated `class_conf`."""
        values, names = super().collect(fields := list(fields)), self.spec.class_names
        if lists := [value for name, value in fields if name == "classes"]:
            values["classes"] = [each for one in lists for each in split_classes(one, names)]
        if "class_conf" in values:
            given = (value for name, value in fields if name == "class_conf" and value is not None)
            values["class_conf"] = {
                key: value for one in given for key, value in split_thresholds(one, names).items()
            }
        return values

    def resolve(self, params: DetectParams, model_name: str, mask_classes: int) -> ResolvedParams:
        kept = kept_class_ids(params.classes, self.spec, model_name)
        for_worker, thresholds = params, None
        if params.class_conf:  # The worker gets the lowest threshold, and `_confident` the rest.
            thresholds = thresholds_by_id(params, self.spec.class_names, model_name)
            lowest = (thresholds if kept is None else thresholds[kept]).min()
            for_worker = params.model_copy(update={"conf": lowest, "max_det": MAX_DETECTIONS})
        packed = pack_params(for_worker, kept, mask_classes, params.mask_form)
        return ResolvedParams(params, packed, params.tile, min_confidences=thresholds)

    def prepare(self, pixels: np.ndarray) -> ModelInput:
        return prepare_image(self.io, pixels)

    def prepare_for_gpu(self, image: PlainJpeg | GpuFrame) -> ModelInput:
        return prepare_image(self.io, image)

    def finish(
        self, inputs: Sequence[ModelInput], outputs: Sequence[memoryview], params: ResolvedParams
    ) -> Sequence[Detections | Refusal]:
        placements = [each.placement for each in inputs]
        boxes = Boxes.in_images(outputs, placements, params.rounded)
        if len(inputs) == 1:
            return [self._detections(self._confident(boxes, params), placements[0], params)]
        at = 0
        by_image = [boxes[at : (at := at + len(output) // BYTES_PER_BOX)] for output in outputs]
        return [
            self._detections(self._confident(own, params), placement, params)
            for own, placement in zip(by_image, placements, strict=True)
        ]

    def merge(
        self,
        windows: Sequence[Window],
        inputs: Sequence[ModelInput],
        outputs: Sequence[memoryview],
        params: ResolvedParams,
    ) -> Detections:
        found = [
            self._confident(self._read(output, each.placement, window[:2], params), params)
            for window, each, output in zip(windows, inputs, outputs, strict=True)
        ]
        merged = merge_windows(windows, found, params.values, self._is_oriented)
        merged = merged.rounded() if params.rounded else merged
        return self._detections(merged, inputs[0].placement, params)

    to_json = staticmethod(to_json)

    @property
    def output_tensors(self) -> Sequence[TensorInfo]:
        return _OUTPUT_TENSORS

    def to_tensors(self, results: Sequence[Detections]) -> Tensors:
        """Each image's rows are padded to the largest count, with the class -1."""
        counts = np.array(list(map(len, results)), np.int32)
        shape = len(results), counts.max()
        boxes, scores = np.zeros((*shape, 4), np.float32), np.zeros(shape, np.float32)
        classes = np.full(shape, -1, np.int32)
        for at, found in enumerate(results):
            boxes[at, : len(found)], scores[at, : len(found)] = found.boxes, found.confidences
            classes[at, : len(found)] = found.class_ids
        labels = np.array([*self.spec.class_names, ""], object)[classes]
        tensors = counts, boxes, scores, classes, labels
        return {info.name: each for info, each in zip(_OUTPUT_TENSORS, tensors, strict=True)}

    def export_metadata(self, outputs: Sequence[TensorInfo]) -> dict[str, Any]:
        extras = self.io.extras
        metadata = {
            "task": self.name,
            "names": dict(enumerate(self.spec.class_names)),
            "imgsz": list(self.io.image_size),
            "stride": 32,
            "batch": 1,
            "end2end": any(e.shape[2:] == (6 + (extras.width if extras else 0),) for e in outputs),
        }
        if extras and (size := extras.keypoint_size):
            metadata["kpt_shape"] = [extras.width // size, size]
        return metadata | ({"channels": 1} if self.io.from_greyscale else {})

    def draw(self, pixels: np.ndarray, result: Detections) -> "Image":
        from fusedet.tasks.annotation import annotate

        return annotate(pixels, result)

    def marks(self, result: Detections) -> "list[Mark] | None":
        from fusedet.tasks.annotation import marks_for

        return marks_for(result)

    def _read(
        self, output: memoryview, place: Placement, origin: tuple[int, int], params: ResolvedParams
    ) -> Boxes:
        """A tile's boxes in its own pixels, with extras in the image's. It starts at `origin`."""
        return Boxes.in_images([output], [place])

    @staticmethod
    def _confident(boxes: Boxes, params: ResolvedParams) -> Boxes:
        if params.min_confidences is None:
            return boxes
        passes = boxes.confidences >= params.min_confidences[boxes.class_ids]
        return boxes[np.flatnonzero(passes)[: params.values.max_det]]

    def _detections(self, boxes: Boxes, place: Placement, params: ResolvedParams) -> Detections:
        ids, shape = boxes.class_ids, (place.height, place.width)
        names = list(map(self.spec.class_names.__getitem__, ids.tolist()))
        return Detections(boxes.corners, boxes.confidences, ids, names, shape)

    def _unused_thresholds(self) -> str | None:
        """A note for the user, if the export's thresholds are not the defaults in force."""
        in_force, exported = self.spec.defaults.model_dump(), self.spec.exported_thresholds
        if not (keys := [key for key, own in exported.items() if own != in_force[key]]):
            return None
        own, used = (
            ", ".join(f"`{key} = {values[key]}`" for key in keys) for values in (exported, in_force)
        )
        return (
            f"The defaults in force ({used}) differ from the thresholds of the export's NMS. "
            f"To use the export's, put these lines under [defaults] in model.toml: {own}."
        )
