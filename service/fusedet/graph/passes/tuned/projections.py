"""Turns the linear layers that read every cell of the feature maps into 1 x 1 convolutions.

TensorRT 8.6 compiles a decoder's layers in blocks, and a block with any FP32 layer is FP32
throughout. Convolutions stay outside those blocks, so these large products keep the tensor cores.
"""

import math

import numpy as np
import onnx_graphsurgeon as gs

from fusedet.graph.editing import (
    add_node,
    constant,
    nodes_of,
    other_input,
    redirect,
    sole_consumer,
    tidy,
    values_of,
)

# More than a decoder has queries, and fewer than the 2,100 cells of RT-DETR at 320 x 320.
_MIN_ROWS = 2048


def projections_to_convolutions(graph: gs.Graph) -> None:
    """The graph must be frozen."""
    for node in nodes_of(graph, "MatMul", "Gemm"):
        _convert(graph, node)
    tidy(graph)


def _convert(graph: gs.Graph, node: gs.Node) -> None:
    (x, weights, *biases), (result,) = node.inputs, node.outputs
    matrix, rows = values_of(weights), math.prod(x.shape[:-1])
    if matrix is None or matrix.ndim != 2 or rows < _MIN_ROWS * graph.inputs[0].shape[0]:
        return
    if node.attrs.get("transA") or {node.attrs.get(name, 1) for name in ("alpha", "beta")} != {1}:
        return
    kernels = matrix if node.attrs.get("transB") else matrix.T
    width, depth = kernels.shape
    if width < depth:  # It gives boxes or scores, which stay FP32.
        return

    def is_bias(tensor: gs.Tensor) -> bool:
        return values_of(tensor) is not None and list(tensor.shape) == [width]

    add = None if biases else sole_consumer(graph, result, "Add")
    if add and is_bias(bias := other_input(add, result)):
        biases, result = [bias], add.outputs[0]
    if not all(map(is_bias, biases)):
        return
    cells = add_node(graph, "Reshape", [x, constant(shape := [rows, depth, 1, 1])], shape)
    inputs = [cells, constant(kernels[..., None, None], np.float32), *biases]
    projected = add_node(graph, "Conv", inputs, [rows, width, 1, 1], kernel_shape=[1, 1])
    redirect(
        graph, result, add_node(graph, "Reshape", [projected, constant(result.shape)], result.shape)
    )
