"""Classification: an image in, its likeliest classes out."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from fusedet.spec.model import ModelSpec
from fusedet.spec.tensor_io import TensorIO
from fusedet.spec.tensors import Tensors, join_rows, unpack_tensors
from fusedet.tasks.base import NO_IMAGE, ImageTask, Label, ModelInput
from fusedet.tasks.classification import CLASSIFY, Classification, to_json
from fusedet.tasks.params import ResolvedParams
from fusedet.tasks.tensors import NamedTensorsTask
from fusedet.vision.frames import GpuFrame
from fusedet.vision.geometry import Placement, place_crop
from fusedet.vision.jpeg import PlainJpeg, read_plain_jpeg

MAX_LABELS = 1000


class ClassifyParams(BaseModel):
    top_k: int = Field(
        default=5, ge=1, le=MAX_LABELS, description="How many of a classifier's labels to give."
    )


@dataclass(frozen=True, eq=False)
class _WithOutputs(Classification):
    _outputs: Tensors = field(repr=False)  # the model's own, for all classes


class ClassifyTask(NamedTensorsTask, ImageTask[_WithOutputs]):
    name, noun = CLASSIFY, "classifier"
    params_type, entry_schema = ClassifyParams, Label
    schema_names = "ImageLabels", "Classifications"
    splits_rows = True

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        assert self.io.preprocessing and self.io.image_size
        self._preprocessing, self._size = self.io.preprocessing, self.io.image_size

    @classmethod
    def describes(cls, spec: ModelSpec) -> bool:
        return isinstance(spec.layout, TensorIO) and bool(spec.layout.preprocessing)

    @property
    def summary(self) -> str:
        return f"a classifier, {self._size[0]} x {self._size[1]}, {self.io.classes} classes"

    def with_preprocessing(self, changes: Mapping[str, Any]) -> ModelSpec:
        preprocessing = self._preprocessing.model_copy(update=changes)
        layout = self.io.model_copy(update={"preprocessing": preprocessing})
        return self.spec.model_copy(update={"layout": layout})

    @property
    def image_bytes(self) -> int:
        return math.prod(self._size) * 3 * 4  # RGB in FP32

    def prepare(self, pixels: np.ndarray) -> ModelInput:
        from fusedet.vision.cropping import centre_crop

        planes = centre_crop(pixels, self._size, self._preprocessing)
        placement = NO_IMAGE._replace(width=pixels.shape[1], height=pixels.shape[0])
        return ModelInput.from_tensors({self.io.inputs[0].name: planes}, placement)

    def prepare_for_gpu(self, image: PlainJpeg | GpuFrame) -> ModelInput:
        placement = place_crop(image.width, image.height, self._size, self._preprocessing.crop)
        return ModelInput.for_gpu(image, placement)

    def warm_up_batches(self, max_batch: int, takes_jpegs: bool) -> Iterator[list[ModelInput]]:
        import cv2

        yield from super().warm_up_batches(max_batch, takes_jpegs)
        file = cv2.imencode(".jpg", np.zeros((64, 64, 3), np.uint8))[1].tobytes()
        if takes_jpegs and (jpeg := read_plain_jpeg(file)):
            yield [self.prepare_for_gpu(jpeg)] * max_batch

    def finish(
        self, inputs: Sequence[ModelInput], outputs: Sequence[memoryview], params: ResolvedParams
    ) -> list[_WithOutputs]:
        return [
            self._best(unpack_tensors(output), each.placement, params.values.top_k)
            for each, output in zip(inputs, outputs, strict=True)
        ]

    to_json = staticmethod(to_json)

    def to_tensors(self, results: Sequence[_WithOutputs]) -> Tensors:
        return join_rows([each._outputs for each in results])

    def _best(self, outputs: Tensors, placement: Placement, count: int) -> _WithOutputs:
        ((scores,),) = outputs.values()
        chances = scores.astype(np.float64)
        if self.io.gives_logits:
            chances = np.exp(chances - chances.max())
            chances /= chances.sum()
        ids = np.argsort(-scores, kind="stable")[:count].tolist()
        names, shape = [self.spec.class_names[each] for each in ids], placement.image_shape
        return _WithOutputs(ids, names, chances[ids].round(5).tolist(), shape, outputs)
