"""The inputs and outputs of an optimised detector, whichever recipe made it."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from fusedet.spec.detr import DetrExport
from fusedet.spec.tensor_io import Profile

OUTPUTS = ("selected_indices", "boxes", "scores")
MAX_PROTOTYPES = 1024  # as in kernels/nvrtc/render_masks.cu


@dataclass(frozen=True)
class TensorSpec:
    dtype: type[np.generic]
    shape: tuple[int, ...]
    batched: bool = True

    def shape_for(self, batch: int) -> tuple[int, ...]:
        return (batch, *self.shape) if self.batched else self.shape


class Extras(BaseModel):
    """What a model gives for each box besides its scores, in the output `extras`."""

    model_config = ConfigDict(frozen=True)

    # Masks are coefficients for the output `prototypes`. With an angle, a box is centre and size.
    kind: Literal["masks", "keypoints", "angle"]
    width: int  # values for each box
    keypoint_size: int = 0  # 2 for x and y, or 3 with a confidence
    mask_stride: int = 0  # the input's pixels for each of a prototype's, in both directions


class DetectorIO(BaseModel):
    """The tensors of an optimised detector; docs/models.md describes each."""

    model_config = ConfigDict(frozen=True)
    joins: ClassVar[bool] = True  # Requests can always share a batch.

    height: int
    width: int
    classes: int
    candidates: int
    pixels: Literal["planes", "packed"] = "planes"
    # With "rotated", the graph outputs every anchor, and the worker runs NMS.
    selection: Literal["anchors", "slots", "rotated"] = "anchors"
    suppresses: bool = True  # False for a model that is trained to need no NMS
    # Whether an image is stretched to fill the input, and not letterboxed.
    stretches: bool = False
    unused_label: str | None = None  # A class of this name is a gap in the ids, and never found.
    from_greyscale: bool = False  # Whether the export takes one channel, which the graph makes.
    detr: DetrExport | None = None  # How a transformer detector's ONNX export was read.
    extras: Extras | None = None

    @property
    def image_size(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def letterbox_stride(self) -> int | None:
        """What the input's sides must be multiples of, or None if images are stretched."""
        # A model with a P6 level has one anchor in each 64 x 64 pixels, beyond the usual levels'.
        anchors, rest = divmod(self.candidates * 64 * 64, self.input_pixels)
        return None if self.stretches else 64 if not rest and anchors % 4 == 1 else 32

    @property
    def antialiases(self) -> bool:
        """Whether images are resized with Pillow's filter, and not with OpenCV's."""
        return self.detr.antialias if self.detr else self.stretches

    @property
    def shares_iou(self) -> bool:
        """Whether one IoU threshold applies to a whole batch, as in ONNX's NMS."""
        return self.selection == "anchors"

    @property
    def format_version(self) -> Literal[1, 2]:
        """A reader of version 1 would letterbox every image, and knows of no extras."""
        return 2 if self.stretches or self.extras else 1

    @property
    def input_pixels(self) -> int:
        """The size of the image that a worker letterboxes for the engine."""
        return self.height * self.width

    @property
    def workspace_pixels(self) -> int:
        """Scales a build's scratch memory. TensorRT-RTX needs twice a YOLO's for a transformer."""
        return self.input_pixels * (3 if self.stretches else 1)

    @property
    def mask_classes(self) -> int:
        """The length of a job's class mask."""
        return self.classes

    @property
    def extra_width(self) -> int:
        return self.extras.width if self.extras else 0

    @property
    def nms_scores(self) -> int:
        """How many scores of an image go through TensorRT's own NMS."""
        return self.candidates * self.classes if self.shares_iou else 0

    def bounded(self, max_batch: int) -> "DetectorIO":
        """As an engine takes it. Every size but the batch is fixed already."""
        return self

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

    def box_outputs(self) -> dict[str, TensorSpec]:
        """Every output but `selected_indices`, whose shape may depend on the data."""
        return {
            "boxes": TensorSpec(np.float32, (self.candidates, 4)),
            "scores": TensorSpec(np.float32, (self.candidates, self.classes)),
            **self.extra_outputs(),
        }

    def extra_outputs(self) -> dict[str, TensorSpec]:
        """The outputs that follow `boxes` and `scores`."""
        if not self.extras:
            return {}
        width, stride = self.extras.width, self.extras.mask_stride
        outputs = {"extras": TensorSpec(np.float32, (self.candidates, width))}
        if stride:
            shape = width, self.height // stride, self.width // stride
            outputs["prototypes"] = TensorSpec(np.float32, shape)
        return outputs

    def output_names(self) -> list[str]:
        return [*(OUTPUTS[1:] if self.selection == "rotated" else OUTPUTS), *self.extra_outputs()]

    def profile(self, max_batch: int) -> Profile:
        usual = (max_batch + 1) // 2
        return {
            name: (spec.shape_for(1), spec.shape_for(usual), spec.shape_for(max_batch))
            for name, spec in self.inputs().items()
        }

    def sample_feeds(self) -> dict[str, np.ndarray]:
        """Two random images, with thresholds that keep every box."""
        random, brightest = np.random.default_rng(0), 1 << 24 if self.pixels == "packed" else 1
        keep_all = {"conf": 0, "iou": 1, "max_det": self.candidates, "agnostic": 0, "class_mask": 1}
        return {
            name: np.asarray(
                np.full(tensor.shape_for(2), keep_all[name])
                if name in keep_all
                else random.random(tensor.shape_for(2)) * brightest,
                tensor.dtype,
            )
            for name, tensor in self.inputs().items()
        }
