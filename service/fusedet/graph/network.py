"""Brings any supported export into one form: FP32 `images` to `boxes` and `scores`, any batch."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnx.version_converter
import onnx_graphsurgeon as gs
from onnxruntime.capi import onnxruntime_pybind11_state as runtime_errors

from fusedet.contract import Layout, Parameters
from fusedet.errors import ModelError
from fusedet.graph import head
from fusedet.graph.editing import BATCH, fresh_name, tidy
from fusedet.graph.exporting import evaluate, export_plain
from fusedet.graph.loading import EXPORT_HINT, metadata_value
from fusedet.graph.padding import lower_padding_plugins, merge_zero_pads
from fusedet.graph.precision import widen
from fusedet.graph.shapes import free_batch, freeze

_RESERVED = {"images", "boxes", "scores", "selected_indices", "conf", "iou", "max_det"}
_RESERVED |= {"agnostic", "class_mask"}
_CANNOT_RUN = (
    runtime_errors.Fail,
    runtime_errors.InvalidArgument,
    runtime_errors.InvalidGraph,
    runtime_errors.NotImplemented,
    runtime_errors.RuntimeException,
)


@dataclass
class Network:
    """A detector under surgery. A pass that changes its inputs or outputs updates `layout`."""

    graph: gs.Graph
    layout: Layout
    defaults: Parameters

    def change_layout(self, **changes: object) -> None:
        self.layout = self.layout.model_copy(update=changes)

    def add_parameter_inputs(self) -> dict[str, gs.Variable]:
        inputs = {
            name: gs.Variable(
                name, np.dtype(spec.dtype), [BATCH, *spec.shape] if spec.batched else spec.shape
            )
            for name, spec in self.layout.parameter_inputs().items()
        }
        self.graph.inputs.extend(inputs.values())
        return inputs


def import_network(model: onnx.ModelProto, image_size: tuple[int, int] | None = None) -> Network:
    head.refuse_other_task(metadata_value(model, "task"))
    graph = _import_graph(model)
    input_shape = _input_shape(graph, image_size, metadata_value(model, "imgsz"))
    defaults, corners = head.remove_efficient_nms(graph) or (Parameters(), None)
    widen(graph)
    for tensor in graph.tensors().values():
        if tensor.name in _RESERVED:
            tensor.name = fresh_name(tensor.name)
    graph.inputs[0].name = "images"
    try:
        freeze(graph, input_shape)
    except _CANNOT_RUN as error:
        raise ModelError(
            f"The model does not run on a {input_shape[2]} x {input_shape[3]} picture. Its size "
            f"must be a multiple of its stride (usually 32), and its operators standard: {error}"
        ) from error
    merge_zero_pads(graph)
    head.end_in_boxes_and_scores(graph, head.find_head(graph), corners)
    frozen = export_plain(graph)
    free_batch(graph)
    _check_batch_is_free(frozen, graph, input_shape)
    _, anchors, classes = graph.outputs[1].shape
    layout = Layout(
        height=input_shape[2], width=input_shape[3], classes=classes, candidates=anchors
    )
    return Network(graph, layout, defaults)


def _import_graph(model: onnx.ModelProto) -> gs.Graph:
    opset = max(
        (entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")),
        default=0,
    )
    if opset < 12:
        raise ModelError(
            f"The model has opset {opset}, and 12 is the least: {EXPORT_HINT} opset=17"
        )
    lower_padding_plugins(model)
    # The converter leaves a node alone only if it is in a domain of its own.
    for node in model.graph.node:
        if node.op_type == "EfficientNMS_TRT" and not node.domain:
            node.domain = "TRT"
            model.opset_import.add(domain="TRT", version=1)
    if opset == 12:
        model = onnx.version_converter.convert_version(model, 13)
    graph = gs.import_onnx(onnx.shape_inference.infer_shapes(model))
    graph.opset = max(opset, 13)
    graph.inputs = [tensor for tensor in graph.inputs if isinstance(tensor, gs.Variable)]
    tidy(graph)
    return graph


def _input_shape(
    graph: gs.Graph, wanted: tuple[int, int] | None, noted: object
) -> tuple[int, int, int, int]:
    shapes = [list(tensor.shape or ()) for tensor in graph.inputs]
    if len(shapes) != 1 or len(shapes[0]) != 4 or shapes[0][1] != 3:
        raise ModelError(
            f"The model's inputs have the shapes {shapes}, and a detector takes one RGB input, "
            f"[batch, 3, height, width]. Export one: {EXPORT_HINT}"
        )
    batch, _, height, width = (size if isinstance(size, int) else 0 for size in shapes[0])
    if height > 0 and width > 0:
        if wanted and wanted != (height, width):
            raise ModelError(
                f"The model was exported for {height},{width} alone, so --imgsz cannot change it. "
                f"Export it again: {EXPORT_HINT} imgsz={wanted[0]},{wanted[1]}"
            )
    elif wanted:
        height, width = wanted
    elif isinstance(noted, list | tuple) and len(noted) == 2:
        height, width = noted
    else:
        raise ModelError("The model takes any size and names none. Choose one with --imgsz H,W.")
    return max(batch, 1), 3, height, width


def _check_batch_is_free(frozen: onnx.ModelProto, graph: gs.Graph, shape: tuple[int, ...]) -> None:
    """A picture must get the same answer as the last one in a batch of another size."""
    size = 3 if shape[0] == 2 else 2
    pictures = np.random.default_rng(0).random((size, *shape[1:]), np.float32)
    expected = evaluate(frozen, {"images": np.broadcast_to(pictures[-1:], shape)})
    try:
        actual = evaluate(export_plain(graph), {"images": pictures})
    except _CANNOT_RUN:
        actual = []
    if not actual or not all(
        len(got) == size and np.allclose(got[-1], wanted[0], rtol=1e-2, atol=1e-2)
        for got, wanted in zip(actual, expected, strict=True)
    ):
        raise ModelError(
            "The model's batch size is built into it in a way that fusedet cannot undo. "
            f"Export it from an unmodified Ultralytics model: {EXPORT_HINT}"
        )
