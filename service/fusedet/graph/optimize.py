"""Turns a model file into an optimised graph that carries its own `ModelSpec`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx
from pydantic import ValidationError

from fusedet.core.errors import ModelError
from fusedet.core.version import __version__
from fusedet.graph.changes import Changes
from fusedet.graph.exporting import export_model, operator_name
from fusedet.graph.families import convert, read_source
from fusedet.graph.families.base import Converted, ModelSource
from fusedet.graph.loading import metadata_value
from fusedet.graph.passes.custom_nodes import use_plugins
from fusedet.ops import OPERATORS
from fusedet.ops.operator import DOMAIN
from fusedet.repository.sources import source_sha256
from fusedet.spec.model import ModelSpec
from fusedet.spec.options import GraphOptions, Recipe

_METADATA_KEY = "fusedet"
_NO_OPTIONS = GraphOptions()


@dataclass(frozen=True)
class OptimizedModel:
    model: onnx.ModelProto
    spec: ModelSpec
    changes: Changes
    has_recipes: bool  # whether another recipe would give another graph
    is_rewritten: bool  # False if the file was optimised already


def optimize(
    path: Path,
    recipe: Recipe,
    image_size: tuple[int, int] | None = None,
    labels: Sequence[str] | None = None,
    options: GraphOptions = _NO_OPTIONS,
) -> OptimizedModel:
    """Converts a model file with `recipe`. An already optimised file keeps its graph."""
    source = read_source(path, image_size, options)
    model, spec, has_recipes = source.model, stored_spec(source.model), False
    if is_rewritten := spec is None:
        family, converted = convert(source, recipe)
        (model, spec), has_recipes = _export(source, converted), family.has_recipes
    elif image_size and image_size != spec.layout.image_size:
        raise ModelError(f"{path} is already optimised for another size. Give the original export.")
    elif chosen := options.chosen():
        raise ModelError(
            f"{path} is already optimised, so {min(chosen)} cannot be set. Give the original."
        )
    assert spec
    spec = spec.with_labels(labels).model_copy(update={"source_sha256": source_sha256(path)})
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    onnx.helper.set_model_props(model, metadata | {_METADATA_KEY: spec.model_dump_json()})
    return OptimizedModel(model, spec, source.changes, has_recipes, is_rewritten)


def _export(source: ModelSource, converted: Converted) -> tuple[onnx.ModelProto, ModelSpec]:
    graph, layout = converted.graph, converted.layout
    with source.changes.by("Use plugins for standard operators", graph):
        use_plugins(graph, source.options.use_plugins)
    model = export_model(graph)
    spec = ModelSpec(
        format_version=layout.format_version,
        source_sha256="",
        recipe=converted.recipe,
        layout=layout,
        class_names=converted.names or _exported_names(source.model, layout.classes),
        defaults=converted.defaults,
        exported_thresholds=converted.exported_thresholds,
        plugins=plugins_in(model),
    )
    model.metadata_props.extend(source.model.metadata_props)  # with its author and licence
    model.producer_name, model.producer_version = "fusedet", __version__
    return model, spec


def plugins_in(model: onnx.ModelProto) -> dict[str, str]:
    """The version of each custom operator that an optimised model uses."""
    names = (operator_name(node.op_type) for node in model.graph.node if node.domain == DOMAIN)
    return {name: OPERATORS[name].version for name in names if name in OPERATORS}


def stored_spec(model: onnx.ModelProto) -> ModelSpec | None:
    """The spec in an optimised model's metadata, or None if fusedet has not optimised it."""
    for entry in model.metadata_props:
        if entry.key == _METADATA_KEY:
            try:
                return ModelSpec.model_validate_json(entry.value)
            except ValidationError as error:
                raise ModelError(
                    "A later fusedet optimised this file. Upgrade, or give the original export."
                ) from error
    return None


def _exported_names(model: onnx.ModelProto, classes: int) -> tuple[str, ...]:
    names = metadata_value(model, "names")
    if isinstance(names, list):
        names = dict(enumerate(names))
    by_id = {str(key): name for key, name in names.items()} if isinstance(names, dict) else {}
    return tuple(str(by_id.get(str(index), f"class{index}")) for index in range(classes))
