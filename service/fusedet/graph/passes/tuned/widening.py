"""Adds channels of zeros within a branch, so that FusedConv can run all of its layers.

A pose head's branch has 51 or 85 channels, and FusedConv reads multiples of 8.
"""

import numpy as np
import onnx_graphsurgeon as gs

from fusedet.graph.editing import ancestors, constant, producer, sole_consumer
from fusedet.graph.network import Network
from fusedet.graph.passes.tuned.layers import read_conv_layer
from fusedet.graph.passes.yolo_head import is_feature_convolution
from fusedet.ops.elementwise import SIGMOID_MUL
from fusedet.ops.fused_conv import CHANNEL_MULTIPLE


def widen_extra_branch(network: Network) -> None:
    extras = [each for each in network.graph.outputs if each.name == "extras"]
    for last in filter(is_feature_convolution, ancestors(extras, stop=is_feature_convolution)):
        _widen(network.graph, last)


def _widen(graph: gs.Graph, later: gs.Node) -> None:
    """Widens what lies between the convolutions that lead only to `later`."""
    while later.op == "Conv" and (earlier := _previous_convolution(graph, later)):
        first, second = (read_conv_layer(graph, each) for each in (earlier, later))
        if not (first and second and first.groups == second.groups == 1):
            return
        if first.result is not second.source:
            return
        if added := -first.result.shape[1] % CHANNEL_MULTIPLE:  # SiLU leaves the zeros as they are.
            weights, bias = (_padded(each, 0, added) for each in (first.weights, first.bias))
            earlier.inputs = [first.source, weights, bias]
            later.inputs[1] = _padded(second.weights, 1, added)
            batch, channels, *size = first.result.shape
            first.result.shape = earlier.outputs[0].shape = [batch, channels + added, *size]
        later = earlier


def _previous_convolution(graph: gs.Graph, node: gs.Node) -> gs.Node | None:
    source = node.inputs[0]
    activation = sole_consumer(graph, source, "Conv") and producer(source, SIGMOID_MUL.name)
    return producer(activation.inputs[0], "Conv") if activation else None


def _padded(tensor: gs.Constant, axis: int, count: int) -> gs.Constant:
    widths = [(0, count * (each == axis)) for each in range(tensor.values.ndim)]
    return constant(np.pad(tensor.values, widths), np.float32)
