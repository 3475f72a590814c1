"""Finds a transformer detector's boxes and scores, whatever the export put after them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from fusedet.graph.editing import RESHAPING, add_node, ancestors, constant, producer, tidy
from fusedet.spec.detr import DetrSettings

_REARRANGING = (*RESHAPING, "Concat", "Gather")


class Head(NamedTuple):
    """Each query's box [B,Q,4], in fractions of the image, and its scores [B,Q,C]."""

    boxes: gs.Tensor
    scores: gs.Tensor
    rows: int  # how many pairs of a query and a class the model's own tool keeps
    has_corners: bool = False  # or else centres and sizes


def selects_queries_first(ops: Iterable[str]) -> bool:
    """Whether the operators, in order, rank queries before any deformable attention.

    That holds for RT-DETR, D-FINE and RF-DETR, but not for DETR or Deformable DETR.
    """
    found = [op for op in ops if op in ("TopK", "GridSample")]
    return "GridSample" in found and found[0] == "TopK"


def from_logits(
    graph: gs.Graph, boxes: gs.Tensor, logits: gs.Tensor, settings: DetrSettings
) -> Head | None:
    if len(logits.shape) != 3 or list(boxes.shape) != [*logits.shape[:2], 4]:
        return None
    batch, queries, classes = logits.shape
    if settings.scores == "sigmoid":
        return Head(boxes, add_node(graph, "Sigmoid", [logits], logits.shape), queries)
    chances = add_node(graph, "Softmax", [logits], logits.shape, axis=2)
    all_but_no_object = [chances, *map(constant, ([0], [classes - 1], [2]))]
    objects = add_node(graph, "Slice", all_but_no_object, [batch, queries, classes - 1])
    return Head(boxes, _best_class_only(graph, objects), queries)


def ultralytics_head(graph: gs.Graph) -> Head | None:
    """The output is rows of a box, a score and a class, or in older versions, of all scores."""
    if not (join := producer(graph.outputs[0], "Concat")) or len(join.outputs[0].shape) != 3:
        return None
    boxes, scores = join.inputs[0], join.inputs[-1]
    if len(join.inputs) == 3:
        head = before_ranking(boxes, has_corners=False)
    elif len(join.inputs) == 2 and boxes.shape[2] == 4 and producer(scores, "Sigmoid"):
        head = Head(boxes, _best_class_only(graph, scores), scores.shape[1])
    else:
        return None
    return head if head and producer(_origin(head.boxes), "Sigmoid") else None


def before_ranking(best_boxes: gs.Tensor, has_corners: bool) -> Head | None:
    """For an export that keeps the best pairs of a query and a class, and gathers their boxes."""
    if not (gather := producer(best_boxes, "GatherElements")):
        return None
    boxes, indices = gather.inputs
    ranks = [n for n in ancestors([indices], lambda node: node.op == "TopK") if n.op == "TopK"]
    if len(ranks) != 1:
        return None
    scores = _origin(ranks[0].inputs[0])
    if not producer(scores, "Sigmoid") or list(boxes.shape) != [*scores.shape[:-1], 4]:
        return None
    return Head(boxes, scores, min(best_boxes.shape[1], scores.shape[1]), has_corners)


def _origin(tensor: gs.Tensor) -> gs.Tensor:
    while node := producer(tensor, *_REARRANGING):
        tensor = node.inputs[0]
    return tensor


def end_in_boxes_and_scores(graph: gs.Graph, head: Head, height: int, width: int) -> None:
    """Makes the outputs `boxes`, as corners in the input's pixels, and `scores`."""
    corners = head.boxes if head.has_corners else _corners(graph, head.boxes)
    sides = constant([width, height] * 2, np.float32)
    graph.outputs = [add_node(graph, "Mul", [corners, sides], corners.shape), head.scores]
    tidy(graph)
    for output, name in zip(graph.outputs, ("boxes", "scores"), strict=True):
        output.name, output.dtype = name, np.dtype(np.float32)


def _corners(graph: gs.Graph, boxes: gs.Tensor) -> gs.Tensor:
    pair = [*boxes.shape[:2], 2]
    centre, size = (
        add_node(graph, "Slice", [boxes, *map(constant, ([at], [at + 2], [2]))], pair)
        for at in (0, 2)
    )
    reach = add_node(graph, "Mul", [size, constant(0.5, np.float32)], pair)
    ends = [add_node(graph, op, [centre, reach], pair) for op in ("Sub", "Add")]
    return add_node(graph, "Concat", ends, boxes.shape, axis=2)


def _best_class_only(graph: gs.Graph, scores: gs.Tensor) -> gs.Tensor:
    column = [*scores.shape[:2], 1]
    best = add_node(graph, "ArgMax", [scores], column, axis=2)
    number = add_node(graph, "Cast", [best], column, to=onnx.TensorProto.FLOAT)
    numbers = constant(range(scores.shape[2]), np.float32)
    is_best = add_node(graph, "Equal", [number, numbers], scores.shape)
    return add_node(graph, "Where", [is_best, scores, constant(0, np.float32)], scores.shape)
