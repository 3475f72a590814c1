"""Rewrites what came with opsets 18 to 20 into forms that every TensorRT reads."""

import math
from typing import Any

import onnx_graphsurgeon as gs

from fusedet.graph.editing import add_node, constant, nodes_of, values_of

_EARLIER_MODES = {"linear": "bilinear", "cubic": "bicubic"}
_REDUCTIONS = [
    f"Reduce{kind}"
    for kind in ("Max", "Min", "Mean", "Prod", "L1", "L2", "LogSum", "LogSumExp", "SumSquare")
]


def to_older_forms(graph: gs.Graph) -> None:
    """The result is for TensorRT alone: it is no longer valid ONNX of the graph's opset."""
    for node in nodes_of(graph, *_REDUCTIONS):
        # TensorRT 8.6 ignores axes that are given as an input, and reduces over all of them.
        axes = values_of(node.inputs[1]) if len(node.inputs) == 2 else None
        if axes is not None and axes.size:
            node.attrs["axes"], node.inputs = axes.tolist(), node.inputs[:1]
    for node in nodes_of(graph, "GridSample"):
        # TensorRT 8.6 and 10.0 silently take a mode that they do not know for "nearest".
        if mode := _EARLIER_MODES.get(node.attrs.get("mode")):
            node.attrs["mode"] = mode
    for node in nodes_of(graph, "Gelu"):  # 8.6 has none.
        if not node.domain and node.inputs[0].dtype is not None:
            _expand_gelu(graph, node)


def _expand_gelu(graph: gs.Graph, node: gs.Node) -> None:
    (x,) = node.inputs

    def number(value: float) -> gs.Constant:
        return constant(value, x.dtype.type)

    def op(kind: str, *inputs: Any) -> gs.Variable:
        result = add_node(graph, kind, inputs)
        result.dtype = x.dtype
        return result

    if node.attrs.get("approximate") == "tanh":
        inner = op("Add", x, op("Mul", op("Pow", x, number(3)), number(0.044715)))
        curve = op("Tanh", op("Mul", inner, number(math.sqrt(2 / math.pi))))
    else:
        curve = op("Erf", op("Div", x, number(math.sqrt(2))))
    doubled = op("Mul", x, op("Add", curve, number(1)))
    node.op, node.attrs, node.inputs = "Mul", {}, [doubled, number(0.5)]
