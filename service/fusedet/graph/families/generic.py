"""The families that know nothing of a model's inner structure: classifiers and plain tensors."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from fusedet.core.errors import ModelError, WrongFamily
from fusedet.graph.changes import Changes
from fusedet.graph.editing import producer
from fusedet.graph.exporting import export_plain
from fusedet.graph.families.architectures import CLASSIFIERS, as_onnx
from fusedet.graph.families.base import Converted, ModelFamily, ModelSource
from fusedet.graph.importing import image_shape, import_graph
from fusedet.graph.loading import metadata_value
from fusedet.graph.network import fix_image_size
from fusedet.graph.passes.custom_nodes import require_implemented
from fusedet.graph.passes.greyscale import accept_rgb
from fusedet.graph.passes.padding import merge_zero_pads
from fusedet.graph.passes.precision import to_fp32
from fusedet.graph.passes.shapes import fold_constants, with_dynamic_batch
from fusedet.repository.weights import read_weights
from fusedet.spec.options import Architecture, GraphOptions, Recipe
from fusedet.spec.tensor_io import FREE, Preprocessing, TensorInfo, TensorIO, parse_sizes

_NO_NORMALIZATION = Preprocessing(crop=1, mean=(0, 0, 0), std=(1, 1, 1))  # as in Ultralytics
_CLASSIFIER_SHAPES = "A classifier takes [batch, 1 or 3, height, width] and gives [batch, classes]."


class Classifier(ModelFamily):
    """Any model that takes an image and gives a score for each class."""

    task, architectures = "classify", CLASSIFIERS.keys()

    def read_weights(
        self, path: Path, arch: Architecture, image_size: tuple[int, int] | None
    ) -> onnx.ModelProto:
        return as_onnx(arch, read_weights(path), image_size)

    def convert(self, source: ModelSource, recipe: Recipe) -> Converted:
        is_requested, arch = bool(source.options.task), source.options.arch
        found = _import_classifier(source.model, source.image_size, is_requested, source.changes)
        if not found:
            raise WrongFamily(
                f"This is not a classifier, or it needs --imgsz. {_CLASSIFIER_SHAPES}"
            )
        graph, io = found
        if arch:
            io = io.model_copy(update={"preprocessing": CLASSIFIERS[arch].preprocessing})
        return _converted(graph, io, source)


class PlainTensors(ModelFamily):
    """Any other model, with only the repairs that TensorRT needs."""

    task = "tensors"

    def is_candidate(self, options: GraphOptions) -> bool:
        return options.task in (None, self.task)

    def convert(self, source: ModelSource, recipe: Recipe) -> Converted:
        graph, io = _import_tensors(source.model, source.image_size, source.options, source.changes)
        return _converted(graph, io, source)


def _converted(graph: gs.Graph, io: TensorIO, source: ModelSource) -> Converted:
    why = source.rejected_as or "not read as a detector, because of its task or shapes"
    return Converted(graph, io.model_copy(update={"why_no_detector": why}))


def _import_tensors(
    model: onnx.ModelProto,
    image_size: tuple[int, int] | None,
    options: GraphOptions,
    changes: Changes,
) -> tuple[gs.Graph, TensorIO]:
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
    io = TensorIO(inputs=inputs, outputs=tuple(map(_describe, graph.outputs)))
    return graph, _batchable(io) if options.batchable else io


def _batchable(io: TensorIO) -> TensorIO:
    """Requests are joined along the first axis, so they must agree in all the others."""
    for each in (*io.inputs, *io.outputs):
        if each.shape[:1] != (FREE,) or (each in io.inputs and FREE in each.shape[1:]):
            raise ModelError(
                f"A batchable model needs a dynamic first axis, and inputs whose other axes are "
                f"fixed, but it has {each}. Fix those with --shape, export it with a dynamic "
                "batch size, or remove `batchable` from model.toml."
            )
    inputs = tuple(each.model_copy(update={"sizes": None}) for each in io.inputs)
    return io.model_copy(update={"inputs": inputs, "joins": True})


def _import_classifier(
    model: onnx.ModelProto, image_size: tuple[int, int] | None, is_requested: bool, changes: Changes
) -> tuple[gs.Graph, TensorIO] | None:
    graph, metadata_size = import_graph(model, changes), metadata_value(model, "imgsz")
    shape = image_shape(graph, image_size, metadata_size)
    if is_requested and not shape:  # Otherwise a one-channel input could be a spectrogram.
        shape = image_shape(graph, image_size, metadata_size, channels=1)
    io_tensors = [*graph.inputs, *graph.outputs]
    if not shape or 0 in shape or len(io_tensors) != 2 or len(io_tensors[1].shape or (0, 0)) != 2:
        return None
    if any(each.dtype not in (np.float16, np.float32) for each in io_tensors):
        return None
    name = io_tensors[1].name
    to_fp32(graph)
    fix_image_size(graph, shape, changes)
    if is_grey := shape[1] == 1:
        accept_rgb(graph)
    (output,) = graph.outputs
    if len(output.shape) != 2 or output.shape[0] != shape[0] or output.shape[1] < 2:
        return None
    output.name, output.dtype = name, np.dtype(np.float32)
    if dynamic := with_dynamic_batch(graph):
        graph = dynamic
    elif shape[0] > 1:
        return None
    return graph, TensorIO(
        inputs=(_describe(graph.inputs[0]),),
        outputs=(_describe(graph.outputs[0]),),
        joins=dynamic is not None,
        classes=output.shape[1],
        preprocessing=_NO_NORMALIZATION
        if is_grey or metadata_value(model, "task")
        else Preprocessing(),
        gives_logits=not producer(output, "Softmax", "Sigmoid"),
    )


def _describe(tensor: gs.Tensor) -> TensorInfo:
    if not isinstance(tensor.dtype, np.dtype) or tensor.dtype.kind not in "fiub":
        raise ModelError(
            f"The model's {tensor.name} is not a tensor of numbers or booleans, which is all that "
            "fusedet serves. Export the model without that tensor."
        )
    sizes = [FREE] if tensor.shape is None else tensor.shape
    shape = tuple(size if isinstance(size, int) and size >= 0 else FREE for size in sizes)
    return TensorInfo(name=tensor.name, dtype=tensor.dtype.name, shape=shape)


def _describe_inputs(graph: gs.Graph, shapes: Mapping[str, str]) -> tuple[TensorInfo, ...]:
    """Describes the inputs, and makes static each axis for which `shapes` gives a single size."""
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
        axis_names = (
            [f"{tensor.name}{n}" for n in range(len(sizes))] if tensor.shape is None else None
        )
        tensor.shape = axis_names or tensor.shape
        if not all(_describe(tensor).allows(bound) for bound in zip(*sizes, strict=True)):
            raise ModelError(
                f"--shape {tensor.name}={shapes[tensor.name]} does not fit the model's "
                f"{_describe(tensor)}. Give each fixed axis its own size."
            )
        tensor.shape = [a if a == b else f for (a, b), f in zip(sizes, tensor.shape, strict=True)]
        inputs.append(_describe(tensor).model_copy(update={"sizes": tuple(sizes)}))
    return tuple(inputs)
