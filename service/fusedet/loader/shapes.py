"""Loads each model with `imgsz = "rect"` at its other input shapes."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from fusedet.core.errors import ModelError
from fusedet.repository.models import Model
from fusedet.repository.shapes import at_other_shapes
from fusedet.runtime.backend import ServedModel

_Loaded = TypeVar("_Loaded")


def load_other_shapes(
    models: Sequence[Model],
    load: Callable[[Model], tuple[ServedModel, _Loaded]],
    served: Sequence[ServedModel],
    loaded: dict[int, _Loaded],
) -> None:
    """Adds to `served` and `loaded`, which are what `load_models` returned."""
    for model in models:
        own = (each for each in served if each.name == model.name)
        main = max(own, key=lambda each: bool(each.spec.layout.letterbox_stride))
        for shaped in at_other_shapes(model, main.spec.layout):
            assert shaped.image_size
            size = "{},{}".format(*shaped.image_size)
            try:
                other, runnable = load(shaped)
            except ModelError as error:
                raise ModelError(f"With rect, {model.name} needs {size} too. {error}") from error
            # No model's name has a slash, since it is a file's or a folder's.
            other.name, other.id = f"{model.name}/{size}", max(loaded) + 1
            loaded[other.id] = runnable
            main.other_shapes.append(other)
