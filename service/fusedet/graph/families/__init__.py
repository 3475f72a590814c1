"""The model families, in the order in which a model is tried against them."""

from pathlib import Path

from fusedet.core.errors import WrongFamily
from fusedet.graph.families.base import Converted, ModelFamily, ModelSource
from fusedet.graph.families.detr import Detr
from fusedet.graph.families.detr_exports import DetrExports
from fusedet.graph.families.generic import Classifier, PlainTensors
from fusedet.graph.families.yolo import Yolo
from fusedet.graph.loading import load_model
from fusedet.spec.options import GraphOptions, Recipe

FAMILIES: tuple[ModelFamily, ...] = (Detr(), DetrExports(), Yolo(), Classifier(), PlainTensors())


def read_source(
    path: Path, image_size: tuple[int, int] | None, options: GraphOptions
) -> ModelSource:
    if arch := options.arch:
        family = next(each for each in FAMILIES if arch in each.architectures)
        return ModelSource(path, family.read_weights(path, arch, image_size), image_size, options)
    return ModelSource(path, load_model(path), image_size, options)


def convert(source: ModelSource, recipe: Recipe) -> tuple[ModelFamily, Converted]:
    """Converts the model with the first family that accepts it, or raises the last one's error."""
    *earlier, last = (each for each in FAMILIES if each.is_candidate(source.options))
    for family in earlier:
        try:
            return family, family.convert(source, recipe)
        except WrongFamily as error:
            source.rejected_as = source.rejected_as or error.what
            source.changes.clear()
    return last, last.convert(source, recipe)
