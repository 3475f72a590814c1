"""The input shapes at which a model with `imgsz = "rect"` is built and loaded."""

import math

from fusedet.core.errors import ModelError
from fusedet.repository.models import Model
from fusedet.spec.model import ModelIO

_ASPECTS = 9 / 16, 3 / 4, 1  # video, photos, and the square that holds any other image


def at_other_shapes(model: Model, layout: ModelIO) -> list[Model]:
    """A copy of `model` for each shape that it needs besides that of `layout`."""
    if not model.rect:
        return []
    if not ((stride := layout.letterbox_stride) and layout.image_size):
        raise ModelError(
            f"{model.name} is not a YOLO model, so its input cannot follow each image's shape. "
            "Give imgsz as a height and a width in place of rect, or leave it out."
        )
    side = max(layout.image_size)
    shorter = [min(math.ceil(side * aspect / stride) * stride, side) for aspect in _ASPECTS]
    sizes = {size for each in shorter for size in ((each, side), (side, each))}
    return [
        model.overridden(model.graph_options, size) for size in sorted(sizes - {layout.image_size})
    ]
