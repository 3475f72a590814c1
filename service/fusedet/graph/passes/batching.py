"""Makes a graph that is frozen for one image take a batch, wherever it keeps its batch axis.

A tensor of the shape [a, b, ...] becomes [batch * a, b, ...], one image after another. Most nodes
then work as they are. A node that reaches along the first axis would mix the images, so it runs on
[batch, a, b, ...] between two Reshapes, which cost nothing.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx_graphsurgeon as gs

from fusedet.graph.editing import BATCH, RESHAPING, add_node, constant, fresh_name, tidy, values_of

_BROADCASTING = {"Add", "Sub", "Mul", "Div", "Pow", "Mod", "Min", "Max", "Sum", "Mean", "PRelu"}
_BROADCASTING |= {"Where", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
_BROADCASTING |= {"And", "Or", "Xor", "MatMul"}
_REDUCING = {f"Reduce{kind}" for kind in ("Max", "Min", "Mean", "Sum", "Prod", "L2")}
# Each one's default axis, and how many of its inputs are data (None for all).
_ALONG_AN_AXIS: dict[str, tuple[int, int | None]] = {
    **dict.fromkeys(("Softmax", "LogSoftmax", "LayerNormalization", "TopK"), (-1, 1)),
    **dict.fromkeys(("Split", "ArgMax", "ArgMin"), (0, 1)),
    **dict.fromkeys(("Concat", "GatherElements", "ScatterElements"), (0, None)),
}


def batch_images(graph: gs.Graph) -> None:
    """Rewrites the graph. It leaves the operators that it does not know, so check the result."""
    nodes, batcher = list(graph.nodes), _Batcher(graph)
    for node in nodes:
        if rewrite := batcher.rules.get(node.op):
            rewrite(node)
    for tensor in graph.tensors().values():
        if isinstance(tensor, gs.Variable):
            tensor.shape = [BATCH, *tensor.shape[1:]] if _shape(tensor)[:1] == [1] else None
    tidy(graph)


def _shape(tensor: gs.Tensor) -> list[int]:
    return list(tensor.shape or ())


def _integers(node: gs.Node, index: int) -> list[int] | None:
    values = values_of(node.inputs[index]) if index < len(node.inputs) else None
    return None if values is None else list(values.ravel().tolist())


class _Batcher:
    """Until the end, each original tensor keeps the shape that it has for one image."""

    def __init__(self, graph: gs.Graph) -> None:
        self._graph = graph
        sizes = add_node(graph, "Shape", graph.inputs[:1])
        self._batch = add_node(graph, "Slice", [sizes, constant([0]), constant([1])])
        self.rules: dict[str, Callable[[gs.Node], None]] = {
            **dict.fromkeys(_BROADCASTING, self._broadcast),
            **dict.fromkeys(RESHAPING, self._reshape),
            **dict.fromkeys(_REDUCING, self._reduce),
            **dict.fromkeys(_ALONG_AN_AXIS, self._along_axis),
            "Expand": self._expand,
            "Gather": self._gather,
            "GatherND": self._gather_nd,
            "Resize": self._resize,
            "Slice": self._slice,
            "Tile": self._tile,
            "Transpose": self._transpose,
        }

    def _reshaped(self, tensor: gs.Tensor, shape: Sequence[int]) -> gs.Variable:
        return add_node(self._graph, "Reshape", [tensor, constant(shape)])

    def _apart(self, tensor: gs.Tensor, shape: Sequence[int] | None = None) -> gs.Variable:
        """The tensor as [batch, *shape]. A constant is repeated for each image."""
        shape = _shape(tensor) if shape is None else shape
        if (values := values_of(tensor)) is None:
            return self._reshaped(tensor, [-1, *shape])
        sizes = add_node(self._graph, "Concat", [self._batch, constant(shape)], axis=0)
        return add_node(
            self._graph, "Expand", [constant(values.reshape(1, *shape), values.dtype.type), sizes]
        )

    def _run_apart(self, node: gs.Node, *data: gs.Tensor) -> None:
        """Gives the node `data` as its first inputs, and merges each output's first two axes."""
        node.inputs = [*data, *node.inputs[len(data) :]]
        for index, output in enumerate(list(node.outputs)):
            node.outputs[index] = apart = gs.Variable(fresh_name("apart"), output.dtype)
            self._reshaped(apart, [-1, *_shape(output)[1:]]).inputs[0].outputs = [output]

    def _broadcast(self, node: gs.Node) -> None:
        shapes = [_shape(each) for each in node.inputs]
        rank = max(map(len, shapes))
        first = max(shape[0] if len(shape) == rank > 0 else 1 for shape in shapes)
        if node.op == "MatMul" and values_of(node.inputs[1]) is not None and len(shapes[1]) <= 2:
            # One large product, where [tokens, 1, width] would be thousands of tiny ones.
            if rank > 2 and first > 1:
                self._run_apart(node, self._reshaped(node.inputs[0], [-1, shapes[0][-1]]))
            return
        is_aligned = all(
            len(shape) == rank and shape[:1] in ([], [first])
            if values_of(each) is None
            else len(shape) < rank or shape[:1] in ([], [1])
            for each, shape in zip(node.inputs, shapes, strict=True)
        )
        if not is_aligned or (node.op == "MatMul" and rank <= 2):
            apart = [
                self._apart(each, [1] * (rank - len(shape)) + shape)
                if values_of(each) is None
                else each
                for each, shape in zip(node.inputs, shapes, strict=True)
            ]
            self._run_apart(node, *apart)

    def _reshape(self, node: gs.Node) -> None:
        before, after = _shape(node.inputs[0]), _shape(node.outputs[0])
        target = [0 if before[:1] == after[:1] else -1, *after[1:]]
        node.op, node.attrs, node.inputs = "Reshape", {}, [node.inputs[0], constant(target)]

    def _along_axis(self, node: gs.Node) -> None:
        default, count = _ALONG_AN_AXIS[node.op]
        data = node.inputs[:count]
        axis = node.attrs.get("axis", default) % len(_shape(data[0]))
        if axis and len({_shape(each)[0] for each in data}) == 1:
            for index, each in enumerate(data):
                if values_of(each) is not None:
                    node.inputs[index] = self._reshaped(self._apart(each), [-1, *_shape(each)[1:]])
        else:
            node.attrs["axis"] = axis + 1
            self._run_apart(node, *map(self._apart, data))

    def _reduce(self, node: gs.Node) -> None:
        rank = len(_shape(node.inputs[0]))
        axes = [each % rank for each in node.attrs.get("axes") or _integers(node, 1) or range(rank)]
        if 0 not in axes:
            return
        shifted = [each + 1 for each in axes]
        if self._graph.opset >= 18 or node.op == "ReduceSum":
            node.inputs = [node.inputs[0], constant(shifted)]
        else:
            node.attrs["axes"] = shifted
        self._run_apart(node, self._apart(node.inputs[0]))

    def _slice(self, node: gs.Node) -> None:
        data, starts, ends = node.inputs[:3]
        axes = [each % len(_shape(data)) for each in _integers(node, 3) or range(starts.shape[0])]
        if 0 in axes:
            self._run_apart(node, self._apart(data), starts, ends, constant(np.add(axes, 1)))

    def _transpose(self, node: gs.Node) -> None:
        order = list(node.attrs.get("perm") or range(len(_shape(node.inputs[0])))[::-1])
        if order[0]:
            node.attrs["perm"] = [0, *(each + 1 for each in order)]
            self._run_apart(node, self._apart(node.inputs[0]))

    def _expand(self, node: gs.Node) -> None:
        before, after = _shape(node.inputs[0]), _shape(node.outputs[0])
        padded = [1] * (len(after) - len(before)) + before
        self._run_apart(node, self._apart(node.inputs[0], padded), constant([1, *after]))

    def _tile(self, node: gs.Node) -> None:
        if (repeats := _integers(node, 1)) and repeats[0] > 1:
            self._run_apart(node, self._apart(node.inputs[0]), constant([1, *repeats]))

    def _gather(self, node: gs.Node) -> None:
        data, indices = node.inputs
        shape = _shape(data)
        axis = node.attrs.get("axis", 0) % len(shape)
        if values_of(indices) is not None:
            if not axis:
                node.attrs["axis"] = 1
                self._run_apart(node, self._apart(data))
        elif axis or values_of(data) is None:
            # Each image has its own indices, which only GatherElements allows.
            outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
            column = self._apart(indices, [1, math.prod(_shape(indices)), 1])
            repeated = add_node(self._graph, "Expand", [column, constant([1, outer, 1, inner])])
            node.op, node.attrs = "GatherElements", {"axis": 2}
            self._run_apart(node, self._apart(data, [outer, shape[axis], inner]), repeated)

    def _gather_nd(self, node: gs.Node) -> None:
        node.attrs["batch_dims"] = node.attrs.get("batch_dims", 0) + 1
        self._run_apart(node, *map(self._apart, node.inputs))

    def _resize(self, node: gs.Node) -> None:
        if len(node.inputs) == 4:
            scales = np.divide(node.outputs[0].shape, node.inputs[0].shape)
            node.inputs = [node.inputs[0], gs.Variable.empty(), constant(scales, np.float32)]
            node.attrs.pop("axes", None)
