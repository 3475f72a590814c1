"""Finds the layers of a head that are read only near the anchors whose class score passes."""

from typing import NamedTuple

import numpy as np
import onnx_graphsurgeon as gs

from fusedet.graph.editing import add_custom_node, fresh_name, producer, sole_consumer
from fusedet.ops import OPERATORS
from fusedet.ops.fused_conv import FUSED_CONV
from fusedet.ops.passing_anchors import PASSING_ANCHORS

_MIN_ANCHORS = 900  # A smaller level has so few tiles that most have a passing anchor.


class Need(NamedTuple):
    marks: gs.Tensor
    reach: int


def find_needs(graph: gs.Graph) -> dict[str, Need]:
    """Where each such layer is needed, by its output's name. Adds the nodes that make the marks."""
    needs: dict[str, Need] = {}
    for head in [each for each in graph.nodes if each.op in OPERATORS and "bins" in each.attrs]:
        names = OPERATORS[head.op].define(head.attrs).inputs
        inputs = dict(zip(names, head.inputs, strict=True))
        for level in range(len(head.attrs["strides"])):
            logits = inputs[f"logits{level}"]
            if logits.shape[2] * logits.shape[3] < _MIN_ANCHORS:
                continue
            size = [logits.shape[0], *logits.shape[2:]]
            marks = gs.Variable(fresh_name("needed"), np.dtype(np.int32), size)
            add_custom_node(graph, PASSING_ANCHORS, [logits, inputs["conf"]], [marks])
            for end in filter(None, map(inputs.get, (f"distances{level}", f"branch{level}"))):
                needs |= _branch(graph, end, head.op, marks)
    return needs


def _branch(graph: gs.Graph, tensor: gs.Tensor, reader: str, marks: gs.Tensor) -> dict[str, Need]:
    needs, reach = {}, 0
    while sole_consumer(graph, tensor, reader) and (node := producer(tensor, FUSED_CONV.name)):
        if node.attrs["stride"] != 1 or any(node.attrs["sources"][3::4]):
            break
        needs[tensor.name] = Need(marks, reach)
        tensor, reader, reach = node.inputs[0], node.op, reach + node.attrs["kernel"] // 2
    return needs
