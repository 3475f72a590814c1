"""Brings any supported export into one form: FP32 `images` to `boxes` and `scores`, any batch."""

from dataclasses import dataclass, field

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from fusedet.core.errors import ModelError
from fusedet.graph.changes import Changes
from fusedet.graph.editing import BATCH, fresh_name
from fusedet.graph.exporting import CANNOT_RUN
from fusedet.graph.families import yolo_head as head
from fusedet.graph.importing import image_shape, import_graph
from fusedet.graph.loading import EXPORT_HINT, is_dynamically_quantised, metadata_value
from fusedet.graph.passes.greyscale import take_rgb
from fusedet.graph.passes.padding import merge_zero_pads
from fusedet.graph.passes.precision import widen
from fusedet.graph.passes.shapes import free_batch, freeze
from fusedet.spec.model import DetectorIO, NmsParams

_RESERVED = {"images", "boxes", "scores", "selected_indices", "conf", "iou", "max_det"}
_RESERVED |= {"agnostic", "class_mask"}


@dataclass
class Network:
    """A detector under surgery. A pass that changes its inputs or outputs updates `layout`."""

    graph: gs.Graph
    layout: DetectorIO
    defaults: NmsParams
    rows: int | None = None  # that an NMS-free export gives for an image
    exported_thresholds: dict[str, int | float] = field(default_factory=dict)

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


def import_network(
    model: onnx.ModelProto,
    image_size: tuple[int, int] | None = None,
    changes: Changes | None = None,
) -> Network:
    """Raises NoDetector for a model that may still be served in another way."""
    changes = Changes() if changes is None else changes
    head.refuse_other_task(metadata_value(model, "task"))
    graph, noted_size = import_graph(model, changes), metadata_value(model, "imgsz")
    if shape := image_shape(graph, image_size, noted_size):
        return _read_detector(model, graph, shape, changes)
    if not (shape := image_shape(graph, image_size, noted_size, channels=1)):
        raise head.NoDetector("a model whose input is not one RGB or greyscale picture")
    try:
        return _read_detector(model, graph, shape, changes)
    except head.NoDetector:
        raise
    except ModelError as error:  # It can still be served as plain tensors.
        raise head.NoDetector(f"a greyscale model that cannot detect ({error})") from error


def _read_detector(
    model: onnx.ModelProto, graph: gs.Graph, input_shape: tuple[int, ...], changes: Changes
) -> Network:
    with changes.by("Remove EfficientNMS", graph):
        defaults, corners = head.remove_efficient_nms(graph) or (NmsParams(), None)
    head.require_scores(graph)
    if is_dynamically_quantised(model):
        raise ModelError(
            "The model is dynamically quantised, so one image's answer would depend on the others "
            "in its batch, and TensorRT cannot run it. Give the export that it was made from."
        )
    if 0 in input_shape:
        raise ModelError("The model takes any size and names none. Choose one with --imgsz H,W.")
    widen(graph)
    for tensor in graph.tensors().values():
        if tensor.name in _RESERVED:
            tensor.name = fresh_name(tensor.name)
    graph.inputs[0].name = "images"
    fix_image_size(graph, input_shape, changes)
    if is_grey := input_shape[1] == 1:
        take_rgb(graph)
    rows, thresholds = head.rows_without_nms(graph), head.exported_thresholds(graph)
    with changes.by("End in boxes and scores", graph):
        head.end_in_boxes_and_scores(graph, head.find_head(graph), corners)
    if not free_batch(graph):
        raise ModelError(
            "The model's batch size is built into it in a way that fusedet cannot undo. "
            f"Export it from an unmodified Ultralytics model: {EXPORT_HINT}"
        )
    _, anchors, classes = graph.outputs[1].shape
    layout = DetectorIO(
        height=input_shape[2],
        width=input_shape[3],
        classes=classes,
        candidates=anchors,
        from_greyscale=is_grey,
    )
    if rows and "'agnostic_nms': True" in str(metadata_value(model, "args")):
        defaults = NmsParams(agnostic_nms=True)
    return Network(graph, layout, defaults, rows, thresholds)


def fix_image_size(graph: gs.Graph, shape: tuple[int, ...], changes: Changes) -> None:
    try:
        with changes.by("Fold constants, computed pads among them", graph):
            freeze(graph, shape)
    except CANNOT_RUN as error:
        raise ModelError(
            f"The model does not run on a {shape[2]} x {shape[3]} picture. Its size "
            f"must be a multiple of its stride (usually 32): {error}"
        ) from error
    with changes.by("Merge zero pads into convolutions", graph):
        merge_zero_pads(graph)
