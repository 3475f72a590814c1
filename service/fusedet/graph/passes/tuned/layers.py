"""Recognises the convolutions that our kernels can compute."""

from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from fusedet.graph.editing import constant, sole_consumer, values_of
from fusedet.ops.elementwise import SIGMOID_MUL


@dataclass(frozen=True)
class ConvLayer:
    """A square convolution, padded by half its kernel, and the SiLU after it if there is one."""

    source: gs.Tensor
    weights: gs.Constant
    bias: gs.Constant
    kernel: int
    stride: int
    groups: int
    silu: bool
    result: gs.Tensor


def read_conv_layer(graph: gs.Graph, node: gs.Node) -> ConvLayer | None:
    source, weights, *biases = node.inputs
    if any(values_of(tensor) is None for tensor in node.inputs[1:]) or len(weights.shape) != 4:
        return None
    kernel, stride = weights.shape[2], node.attrs.get("strides", [1, 1])[0]
    geometry = (
        weights.shape[3],
        list(node.attrs.get("strides", [1, 1])),
        list(node.attrs.get("pads", [0] * 4)),
        list(node.attrs.get("dilations", [1, 1])),
        node.attrs.get("auto_pad", "NOTSET"),
    )
    if geometry != (kernel, [stride] * 2, [kernel // 2] * 4, [1, 1], "NOTSET"):
        return None
    (summed,) = node.outputs
    activation = sole_consumer(graph, summed, SIGMOID_MUL.name)
    if activation and activation.inputs[0] is not activation.inputs[1]:
        activation = None
    return ConvLayer(
        source,
        weights,
        biases[0] if biases else constant(np.zeros(weights.shape[0]), np.float32),
        int(kernel),
        int(stride),
        node.attrs.get("group", 1),
        activation is not None,
        activation.outputs[0] if activation else summed,
    )
