"""Finds a YOLO detector's boxes and scores, whatever the export put after them."""

from collections.abc import Mapping

import numpy as np
import onnx_graphsurgeon as gs

from fusedet.core.errors import ModelError, WrongFamily
from fusedet.graph.editing import (
    add_node,
    axis_of,
    constant,
    nodes_of,
    producer,
    tidy,
    values_of,
)
from fusedet.graph.loading import EXPORT_HINT
from fusedet.spec.params import MAX_DETECTIONS, NmsParams

_HEADLESS = "a model with no YOLO head"


class NoDetector(WrongFamily):
    """The model is not a YOLO detector. `what` says what it is, as in "a pose model"."""

    def __init__(self, what: str) -> None:
        super().__init__(what)
        self.what = what

    def __str__(self) -> str:
        return (
            f"This is {self.what}, and fusedet detects with YOLOv8, YOLO11 and YOLO26. Export a "
            f"detection model ({EXPORT_HINT}), or serve this one with --task tensors."
        )


def require_scores(graph: gs.Graph) -> None:
    """Raises unless the graph has class scores. This early check needs no shapes."""
    joins = (node for node in nodes_of(graph, "Concat") if len(node.inputs) > 1)
    if not any(_comes_from_sigmoid(node.inputs[1]) for node in joins):
        raise NoDetector(_HEADLESS)


def rows_without_nms(graph: gs.Graph) -> int | None:
    """The number of detections that an NMS-free export outputs, or None for any other export.

    Its output has the same shape as an `nms=True` export's, but comes from TopK.
    """
    shapes = [list(output.shape) for output in graph.outputs if len(output.shape) != 4]
    ranks = nodes_of(graph, "TopK") and not _has_nms(graph)
    is_table = len(shapes) == 1 and len(shapes[0]) == 3 and shapes[0][2] >= 6
    return shapes[0][1] if ranks and is_table else None


def selects_rows(graph: gs.Graph) -> bool:
    """Whether the export outputs a row for each detection, and not a column for each anchor."""
    return _has_nms(graph) or bool(rows_without_nms(graph))


def _has_nms(graph: gs.Graph) -> bool:
    """That of oriented boxes is made of plain nodes, among them the logarithm in ProbIoU."""
    is_rotated = nodes_of(graph, "Cos") and nodes_of(graph, "Log")
    return bool(is_rotated or nodes_of(graph, "NonMaxSuppression"))


def exported_thresholds(graph: gs.Graph) -> dict[str, int | float]:
    """Reads the thresholds of an `nms=True` export, which filters by score before its NMS."""
    found: dict[str, int | float] = {}
    for node in nodes_of(graph, "NonMaxSuppression")[:1]:
        filters = [each.inputs[1] for each in nodes_of(graph, "Greater")]
        for name, tensors in (("conf", [*node.inputs[4:], *filters]), ("iou", node.inputs[3:4])):
            for values in map(values_of, tensors):
                if values is not None and values.size == 1 and values.dtype.kind == "f":
                    found.setdefault(name, round(values.item(), 3))  # FP16 has no more digits.
        if len(shape := graph.outputs[0].shape) == 3 and shape[2] >= 6:
            found["max_det"] = min(shape[1], MAX_DETECTIONS)
    return found


def is_feature_convolution(node: gs.Node) -> bool:
    """Whether the node is a convolution other than DFL's, whose weights are the bin indices."""
    if node.op != "Conv":
        return False
    weights = values_of(node.inputs[1])
    return weights is None or not np.array_equal(weights.ravel(), np.arange(weights.size))


def remove_efficient_nms(graph: gs.Graph) -> tuple[NmsParams, bool] | None:
    """Replaces EfficientNMS_TRT with a plain export's output.

    Returns the node's thresholds and whether its boxes are corners, or None if there is no such
    node.
    """
    found = nodes_of(graph, "EfficientNMS_TRT")
    if not found:
        return None
    boxes, scores = found[0].inputs[:2]
    settings = found[0].attrs
    if len(found[0].inputs) > 2 or settings.get("background_class", -1) != -1:
        raise ModelError(
            "This EfficientNMS_TRT uses anchors or a background class, which YOLO does not. "
            f"Export the model without it: {EXPORT_HINT}"
        )
    if settings.get("score_activation"):
        scores = add_node(graph, "Sigmoid", [scores])
    joined = add_node(graph, "Concat", [_columns(graph, boxes), _columns(graph, scores)], axis=1)
    graph.outputs = [joined]
    tidy(graph)
    defaults = NmsParams(
        conf=round(settings.get("score_threshold", 0.25), 6),
        iou=round(settings.get("iou_threshold", 0.7), 6),
        max_det=min(settings.get("max_output_boxes", 300), MAX_DETECTIONS),
        agnostic_nms=bool(settings.get("class_agnostic")),
    )
    return defaults, settings.get("box_coding", 0) == 0


def _columns(graph: gs.Graph, rows: gs.Tensor) -> gs.Tensor:
    transpose = producer(rows, "Transpose")
    if transpose and list(transpose.attrs["perm"]) == [0, 2, 1]:
        return transpose.inputs[0]
    return add_node(graph, "Transpose", [rows], perm=[0, 2, 1])


def _joins_boxes_and_scores(node: gs.Node) -> bool:
    first = node.inputs[0].shape
    return len(first) == 3 and axis_of(node) == 1 and first[1] == 4 and len(node.inputs) > 1


def _comes_from_sigmoid(tensor: gs.Tensor) -> bool:
    while node := producer(tensor, "Transpose", "Cast"):
        tensor = node.inputs[0]
    return producer(tensor, "Sigmoid") is not None


def _are_corners(boxes: gs.Tensor) -> bool:
    """Corners are (anchor - distance, anchor + distance), while centre and size end in a Sub."""
    while node := producer(boxes, "Mul", "Cast"):
        boxes = next(tensor for tensor in node.inputs if values_of(tensor) is None)
    join = producer(boxes, "Concat")
    return bool(join and producer(join.inputs[0], "Sub") and producer(join.inputs[-1], "Add"))


def find_head(graph: gs.Graph) -> gs.Node:
    """The Concat of boxes [B,4,A] and scores [B,C,A] in a frozen graph."""
    joins = [
        node
        for node in nodes_of(graph, "Concat")
        if _joins_boxes_and_scores(node) and _comes_from_sigmoid(node.inputs[1])
    ]
    if not joins:
        raise NoDetector(_HEADLESS)
    return joins[-1]


def end_in_boxes_and_scores(
    graph: gs.Graph, head: gs.Node, keeps_boxes: bool | None, others: Mapping[str, gs.Variable]
) -> None:
    """Makes the outputs `boxes` [B,A,4], `scores` [B,A,C] and the `others`.

    The boxes become corners, unless `keeps_boxes`. With None, the graph shows whether they are.
    """
    boxes, scores = head.inputs[:2]
    batch, classes, anchors = scores.shape
    if not (_are_corners(boxes) if keeps_boxes is None else keeps_boxes):
        centre, size = (
            add_node(graph, "Slice", [boxes, constant([at]), constant([at + 2]), constant([1])])
            for at in (0, 2)
        )
        half_size = add_node(
            graph, "Mul", [size, constant([[[0.5]]], np.float32)], [batch, 2, anchors]
        )
        ends = [add_node(graph, op, [centre, half_size], half_size.shape) for op in ("Sub", "Add")]
        boxes = add_node(graph, "Concat", ends, boxes.shape, axis=1)
    graph.outputs = [
        add_node(graph, "Transpose", [boxes], [batch, anchors, 4], perm=[0, 2, 1]),
        add_node(graph, "Transpose", [scores], [batch, anchors, classes], perm=[0, 2, 1]),
        *others.values(),
    ]
    tidy(graph)
    for output, name in zip(graph.outputs, ("boxes", "scores", *others), strict=True):
        output.name, output.dtype = name, np.dtype(np.float32)
