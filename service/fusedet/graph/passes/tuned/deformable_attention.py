"""Replaces each deformable attention's GridSample nodes and weighted sum with one node.

TensorRT's GridSample needs the values transposed into planes, and in the type of the positions,
which is FP32. The plugin reads the FP16 values where they are.
"""

from typing import Any

import numpy as np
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
)
from fusedet.graph.passes.tuned.equivalence import agree
from fusedet.ops.deformable_attention import CHANNEL_MULTIPLE, DEFORMABLE_ATTENTION, MAX_LEVELS

_REARRANGING = (*RESHAPING, "Transpose", "Split", "Slice")


def fuse_deformable_attention(graph: gs.Graph) -> None:
    """The graph must be frozen. Attention that is computed in another way is left as it is."""
    for total in nodes_of(graph, "ReduceSum"):
        _fuse(graph, total)
    tidy(graph)


def _fuse(graph: gs.Graph, total: gs.Node) -> None:
    product = producer(total.inputs[0], "Mul")
    regroup = sole_consumer(graph, total.outputs[0], "Reshape")
    last = regroup and sole_consumer(graph, regroup.outputs[0], "Transpose")
    if not (product and last and (samplers := _samplers(product.inputs[0]))):
        return
    weights, (result,), batch = product.inputs[1], last.outputs, graph.inputs[0].shape[0]
    maps, grids = ([node.inputs[at] for node in samplers] for at in (0, 1))
    (rows, channels, *_), queries = maps[0].shape, grids[0].shape[1]
    levels = [(*each.shape[2:], grid.shape[2]) for each, grid in zip(maps, grids, strict=True)]
    if len(levels) > MAX_LEVELS or channels % CHANNEL_MULTIPLE or any(len(e) != 3 for e in levels):
        return
    heads, cells = rows // batch, sum(height * width for height, width, _ in levels)
    points = sum(level[2] for level in levels)
    values = _source(maps[0], [batch, cells], heads * channels)
    shapes = [rows, 1, queries, points], [batch, queries, heads * channels]
    if values is None or (list(weights.shape), list(result.shape)) != shapes:
        return

    shape = [batch, cells, heads, channels]
    by_head = add_node(graph, "Reshape", [values, constant(shape)], shape)
    grid = add_node(graph, "Concat", grids, [rows, queries, points, 2], axis=2)
    fused = gs.Variable(fresh_name("attended"), result.dtype, result.shape)
    sizes: dict[str, Any] = {"levels": np.ravel(levels).tolist(), "heads": heads}
    inputs = [by_head, weights, grid]
    add_custom_node(graph, DEFORMABLE_ATTENTION, inputs, [fused], **sizes, channels=channels)
    if agree(graph, [values, weights, *grids], fused, result):
        redirect(graph, result, fused)


def _samplers(samples: gs.Tensor) -> list[gs.Node]:
    """The GridSample nodes whose results are joined into `samples`, in the order of joining."""
    if node := producer(samples, "GridSample"):
        return [node]
    if node := producer(samples, *RESHAPING):
        return _samplers(node.inputs[0])
    node = producer(samples, "Concat")
    parts = [_samplers(each) for each in node.inputs] if node else []
    return [each for part in parts for each in part] if all(parts) else []


def _source(tensor: gs.Tensor, leading: list[int], width: int) -> gs.Tensor | None:
    """The nearest tensor that `tensor` is cut from and that has a row of `width` for each cell."""
    while node := producer(tensor, *_REARRANGING):
        tensor = node.inputs[0]
        if list(tensor.shape[:2]) == leading and np.prod(tensor.shape[2:]) == width:
            return tensor
    return None
