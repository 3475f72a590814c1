"""Replaces convolutions with FusedConv, which absorbs the Split, Concat and Add around them."""

import onnx_graphsurgeon as gs

from fusedet.graph.editing import add_custom_node, other_input, sole_consumer, tidy, values_of
from fusedet.graph.passes.tuned.layers import ConvLayer, read_conv_layer
from fusedet.graph.passes.tuned.ranges import ChannelRange, trace_ranges, whole
from fusedet.graph.passes.yolo_head import is_feature_convolution
from fusedet.ops.fused_conv import CHANNEL_MULTIPLE, FUSED_CONV, MAX_SOURCES

# A convolution that sums more terms per output is compute-bound, and TensorRT's own kernels are
# faster there. It is left to TensorRT, with SigmoidMul as its activation.
MAX_TERMS = 1024


def fuse_convolutions(graph: gs.Graph, max_terms: int = MAX_TERMS) -> None:
    for node in list(filter(is_feature_convolution, graph.nodes)):
        layer = read_conv_layer(graph, node)
        if layer and _has_kernel(layer) and layer.weights.values[0].size <= max_terms:
            _fuse(graph, layer)
    tidy(graph)


def _has_kernel(layer: ConvLayer) -> bool:
    if layer.groups == 1:
        return (layer.kernel, layer.stride) in ((1, 1), (3, 1), (3, 2))
    depthwise = layer.groups == layer.source.shape[1] == layer.result.shape[1]
    return depthwise and (layer.kernel, layer.stride) == (3, 1)


def _readable(ranges: list[ChannelRange]) -> bool:
    return len(ranges) <= MAX_SOURCES and all(
        each.start % CHANNEL_MULTIPLE == 0 and each.count % CHANNEL_MULTIPLE == 0 for each in ranges
    )


def _find_residual(graph: gs.Graph, result: gs.Tensor) -> tuple[ChannelRange, gs.Tensor] | None:
    """Finds a residual that is added to `result`. Returns the residual and the sum."""
    add = sole_consumer(graph, result, "Add")
    if add is None or not add.outputs:
        return None
    other = other_input(add, result)
    if other is result or values_of(other) is not None or list(other.shape) != list(result.shape):
        return None
    for ranges in (trace_ranges(other, False), whole(other)):
        if len(ranges) == 1 and _readable(ranges):
            return ranges[0], add.outputs[0]
    return None


def _fuse(graph: gs.Graph, layer: ConvLayer) -> None:
    choices = (trace_ranges(layer.source, layer.kernel == 1), whole(layer.source))
    sources = next(filter(_readable, choices), None)
    if sources is None:
        return
    residual, output = _find_residual(graph, layer.result) or (None, layer.result)
    inputs = {each.tensor.name: each.tensor for each in [*sources, residual] if each}
    position = {name: index for index, name in enumerate(inputs)}
    add_custom_node(
        graph,
        FUSED_CONV,
        [*inputs.values(), layer.weights, layer.bias],
        [output],
        sources=[
            int(value)
            for each in sources
            for value in (position[each.tensor.name], each.start, each.count, each.upsampled)
        ],
        residual=[position[residual.tensor.name], residual.start] if residual else [-1, 0],
        out_shape=list(output.shape[1:]),
        kernel=layer.kernel,
        stride=layer.stride,
        depthwise=int(layer.groups > 1),
        silu=int(layer.silu),
    )
