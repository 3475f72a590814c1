"""A recipe is a list of passes. `optimize` applies one to a file."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx_graphsurgeon as gs
from pydantic import ValidationError

from fusedet import __version__
from fusedet.contract import Description, Recipe
from fusedet.errors import ModelError
from fusedet.graph.exporting import export_model
from fusedet.graph.loading import load_model, metadata_value
from fusedet.graph.network import Network, import_network
from fusedet.graph.nms import append_nms
from fusedet.graph.sigmoid_mul import fuse_sigmoid_mul
from fusedet.graph.tuned.attention import fuse_attention
from fusedet.graph.tuned.convolutions import fuse_convolutions
from fusedet.graph.tuned.head import fuse_head
from fusedet.graph.tuned.stem import fuse_stem
from fusedet.ops import OPERATORS

_METADATA_KEY = "fusedet"
Pass = Callable[[Network], None]


def _on_graph(rewrite: Callable[[gs.Graph], None]) -> Pass:
    return lambda network: rewrite(network.graph)


RECIPES: dict[Recipe, list[Pass]] = {
    "native": [append_nms],
    "standard": [_on_graph(fuse_sigmoid_mul), append_nms],
    "tuned": [
        _on_graph(fuse_sigmoid_mul),
        fuse_head,
        fuse_stem,
        _on_graph(fuse_attention),
        _on_graph(fuse_convolutions),
    ],
}


@dataclass(frozen=True)
class Optimized:
    model: onnx.ModelProto
    description: Description


def optimize(
    path: Path,
    recipe: Recipe,
    image_size: tuple[int, int] | None = None,
    labels: Sequence[str] | None = None,
) -> Optimized:
    """A file that is already optimised keeps the recipe and size that it was given then."""
    model = load_model(path)
    description = _stored_description(model)
    if description is None:
        network = import_network(model, image_size)
        for rewrite in RECIPES[recipe]:
            rewrite(network)
        description = Description(
            source_sha256="",
            recipe=recipe,
            layout=network.layout,
            class_names=_exported_names(model, network.layout.classes),
            defaults=network.defaults,
            plugins={
                node.op: OPERATORS[node.op].version
                for node in network.graph.nodes
                if node.op in OPERATORS
            },
        )
        # The export's own metadata carries its author and licence.
        metadata, model = model.metadata_props, export_model(network.graph)
        model.metadata_props.extend(metadata)
        model.producer_name, model.producer_version = "fusedet", __version__
    elif image_size and image_size != (description.layout.height, description.layout.width):
        raise ModelError(f"{path} is already optimised for another size. Give the original export.")
    description = description.with_labels(labels).model_copy(
        update={"source_sha256": hashlib.sha256(path.read_bytes()).hexdigest()}
    )
    metadata_now = {entry.key: entry.value for entry in model.metadata_props}
    onnx.helper.set_model_props(
        model, metadata_now | {_METADATA_KEY: description.model_dump_json()}
    )
    return Optimized(model, description)


def _stored_description(model: onnx.ModelProto) -> Description | None:
    for entry in model.metadata_props:
        if entry.key == _METADATA_KEY:
            try:
                return Description.model_validate_json(entry.value)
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
