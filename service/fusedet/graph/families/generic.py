"""Repairs a model that is no detector, and reads it as a classifier or as plain tensors."""

from collections.abc import Mapping

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from fusedet.core.errors import ModelError
from fusedet.graph.changes import Changes
from fusedet.graph.editing import producer
from fusedet.graph.exporting import export_plain
from fusedet.graph.importing import image_shape, import_graph
from fusedet.graph.loading import metadata_value
from fusedet.graph.network import fix_image_size
from fusedet.graph.passes.custom_nodes import require_implemented
from fusedet.graph.passes.greyscale import take_rgb
from fusedet.graph.passes.padding import merge_zero_pads
from fusedet.graph.passes.precision import widen
from fusedet.graph.passes.shapes import fold_constants, free_batch
from fusedet.spec.model import GraphOptions
from fusedet.spec.tensor_io import FREE, Preprocessing, TensorInfo, TensorIO, parse_sizes

_AS_IT_IS = Preprocessing(crop=1, mean=(0, 0, 0), std=(1, 1, 1))  # as Ultralytics has it
_WHAT_CLASSIFIES = "A classifier takes [batch, 1 or 3, height, width] and gives [batch, classes]."


def import_tensor_model(
    model: onnx.ModelProto,
    image_size: tuple[int, int] | None,
    options: GraphOptions,
    changes: Changes,
) -> tuple[gs.Graph, TensorIO]:
    if options.task == "classify" or not (options.task or options.shapes):
        if found := _import_classifier(model, image_size, bool(options.task), changes):
            return found
        if options.task:
            raise ModelError(f"This is no classifier, or it needs --imgsz. {_WHAT_CLASSIFIES}")
    graph = import_graph(model, changes)
    require_implemented(export_plain(graph))
    shapes = options.shapes
    if not shapes and (shape := image_shape(graph, image_size, metadata_value(model, "imgsz"))):
        if 0 not in shape:
            graph.inputs[0].shape = [graph.inputs[0].shape[0], *shape[1:]]
    elif image_size:
        raise ModelError("--imgsz is for a model with one RGB input, and no --shape. Use --shape.")
    inputs = _describe_inputs(graph, shapes)
    with changes.by("Fold constants, computed pads among them", graph):
        fold_constants(graph)
    with changes.by("Merge zero pads into convolutions", graph):
        merge_zero_pads(graph)
    return graph, TensorIO(inputs=inputs, outputs=tuple(map(_describe, graph.outputs)))


def _import_classifier(
    model: onnx.ModelProto, image_size: tuple[int, int] | None, is_asked_for: bool, changes: Changes
) -> tuple[gs.Graph, TensorIO] | None:
    graph, noted_size = import_graph(model, changes), metadata_value(model, "imgsz")
    shape = image_shape(graph, image_size, noted_size)
    if is_asked_for and not shape:  # One channel may as well be a spectrogram.
        shape = image_shape(graph, image_size, noted_size, channels=1)
    ends = [*graph.inputs, *graph.outputs]
    if not shape or 0 in shape or len(ends) != 2 or len(ends[1].shape or (0, 0)) != 2:
        return None
    if any(each.dtype not in (np.float16, np.float32) for each in ends):
        return None
    name = ends[1].name
    widen(graph)
    fix_image_size(graph, shape, changes)
    if is_grey := shape[1] == 1:
        take_rgb(graph)
    (output,) = graph.outputs
    if len(output.shape) != 2 or output.shape[0] != shape[0] or output.shape[1] < 2:
        return None
    output.name, output.dtype = name, np.dtype(np.float32)
    freed = graph.copy()
    if joins := free_batch(freed):
        graph = freed
    elif shape[0] > 1:
        return None
    return graph, TensorIO(
        inputs=(_describe(graph.inputs[0]),),
        outputs=(_describe(graph.outputs[0]),),
        joins=joins,
        classes=output.shape[1],
        preprocessing=_AS_IT_IS if is_grey or metadata_value(model, "task") else Preprocessing(),
        gives_logits=not producer(output, "Softmax", "Sigmoid"),
    )


def _describe(tensor: gs.Tensor) -> TensorInfo:
    if not isinstance(tensor.dtype, np.dtype) or tensor.dtype.kind not in "fiub":
        raise ModelError(
            f"The model's {tensor.name} is not a tensor of numbers or booleans, which is all that "
            "fusedet serves. Export the model without that end."
        )
    sizes = [FREE] if tensor.shape is None else tensor.shape
    shape = tuple(size if isinstance(size, int) and size >= 0 else FREE for size in sizes)
    return TensorInfo(name=tensor.name, dtype=tensor.dtype.name, shape=shape)


def _describe_inputs(graph: gs.Graph, shapes: Mapping[str, str]) -> tuple[TensorInfo, ...]:
    """Also fixes the axes that `shapes` gives one size."""
    names = [tensor.name for tensor in graph.inputs]
    if unknown := shapes.keys() - set(names):
        raise ModelError(f"--shape names {min(unknown)}, but the inputs are {', '.join(names)}.")
    inputs = []
    for tensor in graph.inputs:
        if tensor.name not in shapes:
            if tensor.shape is None:
                raise ModelError(f"The input {tensor.name} has no shape. Give it with --shape.")
            inputs.append(_describe(tensor))
            continue
        sizes = parse_sizes(shapes[tensor.name])
        own = [f"{tensor.name}{n}" for n in range(len(sizes))] if tensor.shape is None else None
        tensor.shape = own or tensor.shape
        if not all(_describe(tensor).allows(ends) for ends in zip(*sizes, strict=True)):
            raise ModelError(
                f"--shape {tensor.name}={shapes[tensor.name]} does not fit the model's "
                f"{_describe(tensor)}. Give each fixed axis its own size."
            )
        tensor.shape = [a if a == b else f for (a, b), f in zip(sizes, tensor.shape, strict=True)]
        inputs.append(_describe(tensor).model_copy(update={"sizes": tuple(sizes)}))
    return tuple(inputs)
