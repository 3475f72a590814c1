"""The input shapes at which a model with `imgsz = "rect"` is built and loaded."""

import math

from fusedet.core.errors import ModelError
from fusedet.repository.models import Model
from fusedet.spec.detector_io import DetectorIO
from fusedet.spec.model import ModelIO

_ASPECTS = 9 / 16, 3 / 4, 1  # video, photos, and the square that holds any other image


def letterboxes(layout: ModelIO) -> bool:
    return isinstance(layout, DetectorIO) and not layout.stretches


def at_other_shapes(model: Model, layout: ModelIO) -> list[Model]:
    """A copy of `model` for each shape that it needs besides that of `layout`."""
    if not model.rect:
        return []
    if not isinstance(layout, DetectorIO) or not letterboxes(layout):
        raise ModelError(
            f"{model.name} is not a YOLO model, so its input cannot follow each image's shape. "
            "Give imgsz as a height and a width in place of rect, or leave it out."
        )
    side, stride = max(layout.image_size), _largest_stride(layout)
    shorter = [min(math.ceil(side * aspect / stride) * stride, side) for aspect in _ASPECTS]
    sizes = {size for each in shorter for size in ((each, side), (side, each))}
    return [
        model.overridden(model.graph_options, size) for size in sorted(sizes - {layout.image_size})
    ]


def _largest_stride(layout: DetectorIO) -> int:
    """A model with a P6 level has one anchor in each 64 x 64 pixels, beyond the usual levels'."""
    anchors, rest = divmod(layout.candidates * 64 * 64, layout.input_pixels)
    return 64 if not rest and anchors % 4 == 1 else 32
