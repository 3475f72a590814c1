"""A recipe is a list of passes. `optimize` applies one to a file."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import onnx
import onnx_graphsurgeon as gs
from pydantic import ValidationError

from fusedet import __version__
from fusedet.core.errors import ModelError
from fusedet.graph.changes import Changes
from fusedet.graph.exporting import export_model
from fusedet.graph.families.architectures import CLASSIFIERS, as_onnx
from fusedet.graph.families.detr import assemble_detr
from fusedet.graph.families.generic import import_tensor_model
from fusedet.graph.families.yolo_head import NoDetector
from fusedet.graph.loading import load_model, metadata_value
from fusedet.graph.network import Network, import_network
from fusedet.graph.passes.custom_nodes import use_plugins
from fusedet.graph.passes.nms import append_nms, append_ranking
from fusedet.graph.passes.sigmoid_mul import fuse_sigmoid_mul
from fusedet.graph.passes.tuned.attention import fuse_attention
from fusedet.graph.passes.tuned.convolutions import fuse_convolutions
from fusedet.graph.passes.tuned.head import fuse_head
from fusedet.graph.passes.tuned.stem import fuse_stem
from fusedet.ops import OPERATORS
from fusedet.repository.sources import source_sha256
from fusedet.repository.weights import read_weights
from fusedet.spec.model import DetectorIO, GraphOptions, ModelSpec, NmsParams, Recipe
from fusedet.spec.tensor_io import TensorIO

_METADATA_KEY = "fusedet"
_AS_IT_IS = GraphOptions()


class Pass(NamedTuple):
    title: str
    rewrite: Callable[[Network], None]


def _on_graph(title: str, rewrite: Callable[[gs.Graph], None]) -> Pass:
    return Pass(title, lambda network: rewrite(network.graph))


NMS, _RANKING = Pass("Append NMS", append_nms), Pass("Keep the best rows", append_ranking)
SIGMOID_MUL = _on_graph("Fuse Sigmoid and Mul", fuse_sigmoid_mul)
HEAD, STEM = Pass("Fuse the head with NMS", fuse_head), Pass("Fuse the stem", fuse_stem)
ATTENTION = _on_graph("Fuse attention", fuse_attention)
CONVOLUTIONS = _on_graph("Fuse convolutions", fuse_convolutions)
RECIPES: dict[Recipe, list[Pass]] = {
    "native": [NMS],
    "standard": [SIGMOID_MUL, NMS],
    "tuned": [SIGMOID_MUL, HEAD, STEM, ATTENTION, CONVOLUTIONS],
}


@dataclass(frozen=True)
class OptimizedModel:
    model: onnx.ModelProto
    spec: ModelSpec
    changes: Changes
    has_recipes: bool  # whether another recipe would give another graph


def optimize(
    path: Path,
    recipe: Recipe,
    image_size: tuple[int, int] | None = None,
    labels: Sequence[str] | None = None,
    options: GraphOptions = _AS_IT_IS,
) -> OptimizedModel:
    """A file that is already optimised stays as it is. Recipes are for exported detectors."""
    changes, spec = Changes(), None
    if options.arch == "detr":
        model = onnx.ModelProto()
    elif options.arch:
        model = as_onnx(options.arch, read_weights(path), image_size)
    else:
        spec = stored_spec(model := load_model(path))
    has_recipes = spec is None and not options.arch
    if spec is None:
        found = (
            _assemble_detector(path, image_size, options)
            if options.arch == "detr"
            else _find_detector(model, image_size, options, changes)
        )
        recipe = recipe if has_recipes else "native"
        graph, spec = _rewrite(model, found, recipe, image_size, options, changes)
        # The export's own metadata carries its author and licence.
        metadata, model = model.metadata_props, export_model(graph)
        model.metadata_props.extend(metadata)
        model.producer_name, model.producer_version = "fusedet", __version__
    elif image_size and image_size != spec.layout.image_size:
        raise ModelError(f"{path} is already optimised for another size. Give the original export.")
    elif chosen := options.chosen():
        raise ModelError(
            f"{path} is already optimised, so {min(chosen)} cannot be set. Give the original."
        )
    spec = spec.with_labels(labels).model_copy(update={"source_sha256": source_sha256(path)})
    metadata_now = {entry.key: entry.value for entry in model.metadata_props}
    onnx.helper.set_model_props(model, metadata_now | {_METADATA_KEY: spec.model_dump_json()})
    return OptimizedModel(model, spec, changes, has_recipes and spec.task == "detect")


def _rewrite(
    model: onnx.ModelProto,
    found: Network | str,
    recipe: Recipe,
    image_size: tuple[int, int] | None,
    options: GraphOptions,
    changes: Changes,
) -> tuple[gs.Graph, ModelSpec]:
    layout: DetectorIO | TensorIO
    if isinstance(found, Network):
        for each in RECIPES[recipe]:
            title, rewrite = _RANKING if found.rows and each in (NMS, HEAD) else each
            with changes.by(title, found.graph):
                rewrite(found)
        graph, layout, defaults = found.graph, found.layout, found.defaults
    else:
        changes.clear()
        graph, signature = import_tensor_model(model, image_size, options, changes)
        layout = signature.model_copy(update={"why_no_detector": found})
        if options.arch and layout.preprocessing:
            preprocessing = CLASSIFIERS[options.arch].preprocessing
            layout = layout.model_copy(update={"preprocessing": preprocessing})
        recipe, defaults = "native", NmsParams()
    with changes.by("Use plugins for standard operators", graph):
        use_plugins(graph, options.use_plugins)
    return graph, ModelSpec(
        format_version=2 if isinstance(layout, DetectorIO) and layout.stretches else 1,
        source_sha256="",
        recipe=recipe,
        layout=layout,
        class_names=_exported_names(model, layout.classes),
        defaults=defaults,
        exported_thresholds=found.exported_thresholds if isinstance(found, Network) else {},
        plugins={n.op: OPERATORS[n.op].version for n in graph.nodes if n.op in OPERATORS},
    )


def _assemble_detector(
    path: Path, image_size: tuple[int, int] | None, options: GraphOptions
) -> Network:
    if options.task not in (None, "detect") or options.shapes:
        raise ModelError(f"{path} is DETR, a detector. Leave out --task and --shape.")
    return assemble_detr(read_weights(path), image_size)


def _find_detector(
    model: onnx.ModelProto,
    image_size: tuple[int, int] | None,
    options: GraphOptions,
    changes: Changes,
) -> Network | str:
    """Or else what the model is instead."""
    if options.task != "detect" and (options.task or options.shapes):
        return "not read as a detector, because of its task or shapes"
    try:
        return import_network(model, image_size, changes)
    except NoDetector as error:
        if options.task:
            raise
        return error.what


def stored_spec(model: onnx.ModelProto) -> ModelSpec | None:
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
