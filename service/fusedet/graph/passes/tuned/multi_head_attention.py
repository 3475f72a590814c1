"""Replaces each attention between a transformer's tokens with one node.

TensorRT 8.6 would run it in FP32, like everything that it fuses with a layer that must be exact.
"""

import math

import onnx_graphsurgeon as gs

from fusedet.graph.editing import (
    RESHAPING,
    add_custom_node,
    add_node,
    constant,
    fresh_name,
    nodes_of,
    producer,
    redirect,
    sole_consumer,
    tidy,
    values_of,
)
from fusedet.graph.passes.tuned.equivalence import agree
from fusedet.ops.multi_head_attention import HEAD_DEPTH, MULTI_HEAD_ATTENTION

_REARRANGING = (*RESHAPING, "Transpose")


def fuse_multi_head_attention(graph: gs.Graph) -> None:
    """The graph must be frozen. Attention with a mask, or of another depth, is left as it is."""
    for softmax in nodes_of(graph, "Softmax"):
        _fuse(graph, softmax)
    tidy(graph)


def _fuse(graph: gs.Graph, softmax: gs.Node) -> None:
    logits, scale = _source(softmax.inputs[0])
    product = producer(logits, "MatMul")
    mix = sole_consumer(graph, _destination(graph, softmax.outputs[0]), "MatMul")
    if not (product and mix) or len(logits.shape) < 3:
        return
    batch, (*leading, queries, keys) = graph.inputs[0].shape[0], logits.shape
    heads, counts = math.prod(leading) // batch, (queries, keys, keys)
    sources, scales = zip(*map(_source, (*product.inputs, mix.inputs[1])), strict=True)
    shapes = [[batch, count, heads * HEAD_DEPTH] for count in counts]
    pairs, result = list(zip(sources, shapes, strict=True)), _destination(graph, mix.outputs[0])
    if any(math.prod(each.shape) != math.prod(shape) for each, shape in pairs):
        return

    inputs = [add_node(graph, "Reshape", [each, constant(shape)], shape) for each, shape in pairs]
    fused = gs.Variable(fresh_name("attended"), result.dtype, shapes[0])
    scale *= math.prod(scales)
    add_custom_node(graph, MULTI_HEAD_ATTENTION, inputs, [fused], heads=heads, scale=scale)
    ours = add_node(graph, "Reshape", [fused, constant(result.shape)], result.shape)
    if agree(graph, list(sources), ours, result):
        redirect(graph, result, ours)


def _source(tensor: gs.Tensor) -> tuple[gs.Tensor, float]:
    """The tensor before it was rearranged and scaled, and that scale."""
    if node := producer(tensor, *_REARRANGING):
        return _source(node.inputs[0])
    node = producer(tensor, "Mul", "Div")
    if not node or (factor := values_of(node.inputs[1])) is None or factor.size != 1:
        return tensor, 1.0
    source, scale = _source(node.inputs[0])
    return source, scale * factor.item() if node.op == "Mul" else scale / factor.item()


def _destination(graph: gs.Graph, tensor: gs.Tensor) -> gs.Tensor:
    """The tensor after it has been rearranged for its next use."""
    for op in _REARRANGING:
        if node := sole_consumer(graph, tensor, op):
            return _destination(graph, node.outputs[0])
    return tensor
