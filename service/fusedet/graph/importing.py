"""Normalises any ONNX model and imports it as an editable graph."""

import onnx
import onnx.inliner
import onnx.version_converter
import onnx_graphsurgeon as gs

from fusedet.core.errors import ModelError
from fusedet.graph.changes import Changes
from fusedet.graph.editing import avoid_names_in, tidy
from fusedet.graph.exporting import operator_name
from fusedet.graph.passes.custom_nodes import adopt_custom_nodes, require_implemented
from fusedet.graph.passes.padding import lower_padding_plugins
from fusedet.ops import OPERATORS

EFFICIENT_NMS = "EfficientNMS_TRT"
_MIN_OPSET = 13  # the opset in which custom operators are defined


def opset_of(model: onnx.ModelProto) -> int:
    standard = (each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
    return max(standard, default=_MIN_OPSET)


def normalize(original: onnx.ModelProto, changes: Changes) -> onnx.ModelProto:
    """Returns a copy in which every custom node is a loaded operator or has no implementation."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    for function in [each for each in model.functions if each.name in OPERATORS]:
        model.functions.remove(function)
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    with changes.by("Lower Mpadding to Pad", model):
        lower_padding_plugins(model)
    adopt_custom_nodes(model)
    # The version converter leaves a node alone only if it is in a domain of its own.
    for node in model.graph.node:
        if node.op_type == EFFICIENT_NMS and not node.domain:
            node.domain = "TRT"
            model.opset_import.add(domain="TRT", version=1)
    return model


def import_graph(original: onnx.ModelProto, changes: Changes) -> gs.Graph:
    model, opset = normalize(original, changes), opset_of(original)
    require_implemented(model, ignored=[EFFICIENT_NMS])
    try:
        if opset < _MIN_OPSET:
            model = onnx.version_converter.convert_version(model, _MIN_OPSET)
        graph = gs.import_onnx(onnx.shape_inference.infer_shapes(model))
    except Exception as error:  # Both libraries raise errors of many types on unsound graphs.
        raise ModelError(
            f"The model, of opset {opset}, cannot be read ({error}). Export it with opset 17."
        ) from error
    graph.opset = max(opset, _MIN_OPSET)
    graph.inputs = [tensor for tensor in graph.inputs if isinstance(tensor, gs.Variable)]
    tidy(graph)
    return graph


def import_optimized(model: onnx.ModelProto) -> gs.Graph:
    """Imports what `export_model` wrote, with its shapes and without its local functions."""
    bare = onnx.shape_inference.infer_shapes(model)
    del bare.functions[:]
    for each in bare.graph.node:
        each.op_type = operator_name(each.op_type)
    avoid_names_in(graph := gs.import_onnx(bare))
    return graph


def image_shape(
    graph: gs.Graph,
    requested_size: tuple[int, int] | None,
    metadata_size: object,
    channels: int = 3,
) -> tuple[int, int, int, int] | None:
    """The input's NCHW shape, or None if the input is not one image. An unknown size is 0.

    A dynamic height and width come from `requested_size`, or else from `metadata_size`.
    """
    shapes = [list(tensor.shape or ()) for tensor in graph.inputs]
    if len(shapes) != 1 or len(shapes[0]) != 4 or shapes[0][1] != channels:
        return None
    batch, _, height, width = (max(size, 0) if isinstance(size, int) else 0 for size in shapes[0])
    if height and width:
        if requested_size and requested_size != (height, width):
            raise ModelError(
                f"The model was exported for {height},{width} alone, so --imgsz cannot change it. "
                f"Export it again for {requested_size[0]},{requested_size[1]}, or for any size "
                "(dynamic=True in Ultralytics)."
            )
    elif requested_size:
        height, width = requested_size
    elif isinstance(metadata_size, list | tuple) and len(metadata_size) == 2:
        height, width = metadata_size
    return max(batch, 1), channels, height, width
