"""Finds what a YOLO head gives besides boxes and scores: masks, keypoints or angles."""

from typing import NamedTuple

import numpy as np
import onnx_graphsurgeon as gs

from fusedet.graph.editing import add_node, ancestors, axis_of, producer
from fusedet.graph.passes.yolo_head import NoDetector, is_feature_convolution, selects_rows
from fusedet.spec.detector_io import MAX_PROTOTYPES, Extras

_UNKNOWN = "a model that gives more than boxes, but not masks, poses or angles as YOLO does"


class ExtraTensors(NamedTuple):
    layout: Extras
    columns: gs.Tensor  # [B,E,A]
    prototypes: gs.Tensor | None = None

    def as_outputs(self, graph: gs.Graph) -> dict[str, gs.Variable]:
        batch, width, anchors = self.columns.shape
        rows = add_node(graph, "Transpose", [self.columns], [batch, anchors, width], perm=[0, 2, 1])
        if self.prototypes is None:
            return {"extras": rows}
        # The node gives the conversion to FP16 a place for its Cast back to FP32.
        copy = add_node(graph, "Identity", [self.prototypes], self.prototypes.shape)
        return {"extras": rows, "prototypes": copy}


def find_extras(graph: gs.Graph, head: gs.Node) -> ExtraTensors | None:
    """None for a plain detector. Raises NoDetector if the outputs hold anything else."""
    joined, parts = head.outputs[0], list(head.inputs[2:])
    for node in joined.outputs:  # The exporter may join them in a second step.
        if node.op == "Concat" and node.inputs[0] is joined and axis_of(node) == 1:
            joined, parts = node.outputs[0], [*parts, *node.inputs[1:]]
            break
    maps = [each for each in graph.outputs if len(each.shape) == 4]
    shapes = [list(each.shape) for each in graph.outputs if len(each.shape) != 4]
    if len(parts) > 1 or len(maps) > len(parts) or not shapes:
        raise NoDetector(_UNKNOWN)
    if not selects_rows(graph):
        is_expected = shapes == [list(joined.shape)]
    elif parts:
        is_expected = [each[2:] for each in shapes] == [[6 + parts[0].shape[1]]]
    else:
        is_expected = shapes[0][-1] <= 6
    if not is_expected:
        raise NoDetector(_UNKNOWN)
    if not parts:
        return None
    layout = _masks(graph, parts[0], maps[0]) if maps else _angle_or_keypoints(head, parts[0])
    if layout is None:
        raise NoDetector(_UNKNOWN)
    return ExtraTensors(layout, parts[0], *maps)


def _masks(graph: gs.Graph, columns: gs.Tensor, prototypes: gs.Tensor) -> Extras | None:
    size, (_, count, *grid) = graph.inputs[0].shape[2:], prototypes.shape
    stride = size[0] // grid[0]
    fills_input = np.array_equal(np.multiply(grid, stride), size)
    if count != columns.shape[1] or count > MAX_PROTOTYPES or not fills_input:
        return None
    return Extras(kind="masks", width=count, mask_stride=stride)


def _angle_or_keypoints(head: gs.Node, columns: gs.Tensor) -> Extras | None:
    width = columns.shape[1]
    decoding = ancestors(head.inputs[:1], stop=is_feature_convolution)
    if width == 1 and any(node.op == "Cos" for node in decoding):
        return Extras(kind="angle", width=1)
    # Keypoints are decoded as [B, keypoints, 2 or 3, A], and then flattened.
    reshape = producer(columns, "Reshape")
    if reshape and (sizes := list(reshape.inputs[0].shape[2:-1])) in ([2], [3]):
        return Extras(kind="keypoints", width=width, keypoint_size=sizes[0])
    return None
