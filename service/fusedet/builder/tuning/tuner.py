"""Rewrites a tuned graph for the GPU at hand, by timing the kernels that could run each layer."""

import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from fusedet.builder.tuning.chains import MAX_MERGED, Layer, as_tiled, find_chains
from fusedet.builder.tuning.sparse import Need, find_needs
from fusedet.builder.tuning.standard_layers import add_standard_nodes
from fusedet.builder.tuning.timer import Timer
from fusedet.graph.editing import add_custom_node, constant, nodes_of, tidy
from fusedet.graph.exporting import export_model
from fusedet.graph.importing import import_optimized
from fusedet.graph.passes.tuned.convolutions import fuse_convolutions
from fusedet.ops.fused_conv import FUSED_CONV
from fusedet.ops.pixel_attention import HEAD_CHANNELS, PIXEL_ATTENTION, VALUE_CHANNELS
from fusedet.ops.tiled_conv import TILED_CONV

# Timing TensorRT's kernels takes seconds a layer, so it is done only for layers that take this many
# times as long as their memory traffic, and this many microseconds more.
_WORTH_AN_ENGINE, _MIN_GAIN = 2, 20
_SPARSE_SHARE = 0.5  # of its dense time, which a sparse layer is assumed to take
# A batch size that is timed, and the largest that then gets its tactic.
_SMALL_BATCHES = (1, 2), (5, 8), (14, 20)


class _Plan(NamedTuple):
    microseconds: float
    layers: list[Layer]


def tune(model: onnx.ModelProto, max_batch: int, timer: Timer) -> onnx.ModelProto:
    """Returns a model with the same results. Layers are merged as is fastest for a full batch."""
    graph = _with_shapes(model)
    fuse_convolutions(graph, max_terms=sys.maxsize)
    needs = find_needs(graph)
    for chain in filter(_has_known_shapes, find_chains(graph)):
        for layer in _fastest_division(chain, needs, max_batch, timer):
            if layer.by_tensorrt:
                add_standard_nodes(graph, layer)
            elif layer.operator is TILED_CONV:
                _add(graph, layer, _need_of(layer, needs), _tactics(layer, max_batch, timer))
    tidy(graph)
    return export_model(graph)


def _with_shapes(model: onnx.ModelProto) -> gs.Graph:
    """PixelAttention's reference hides its shape from ONNX, and so those of the layers after it."""
    graph = import_optimized(model)
    for node in nodes_of(graph, FUSED_CONV.name, PIXEL_ATTENTION.name):
        channels, *size = node.attrs.get("out_shape") or node.inputs[0].shape[1:]
        if node.op == PIXEL_ATTENTION.name:
            channels = channels // HEAD_CHANNELS * VALUE_CHANNELS
        node.outputs[0].shape = [graph.inputs[0].shape[0], channels, *size]
    return graph


def _has_known_shapes(chain: Sequence[Layer]) -> bool:
    shapes = [each.shape for layer in chain for each in layer.inputs]
    return all(shape and all(isinstance(size, int) for size in shape[1:]) for shape in shapes)


def _fastest_division(
    chain: Sequence[Layer], needs: Mapping[str, Need], batch: int, timer: Timer
) -> list[Layer]:
    best = [_Plan(0, [])]  # for each number of leading layers

    def extended(start: int, layer: Layer) -> _Plan:
        share = _SPARSE_SHARE if _need_of(layer, needs) else 1
        microseconds = best[start].microseconds + share * timer.best(layer, batch).microseconds
        return _Plan(microseconds, [*best[start].layers, layer])

    for end, last in enumerate(chain, 1):
        plans = [extended(end - 1, last)]
        for start in range(max(end - MAX_MERGED, 0), end):
            if tiled := as_tiled(chain[start:end]):
                plans.append(extended(start, tiled))
        # Some of TensorRT's kernels would spread a sparse layer's undefined pixels.
        if last.operator is FUSED_CONV and last.inputs[0].name not in needs:
            added = min(each.microseconds for each in plans) - best[-1].microseconds
            least = timer.memory_bound(last, batch)
            if added > max(_WORTH_AN_ENGINE * least, least + _MIN_GAIN):
                plans.append(extended(end - 1, last._replace(by_tensorrt=True)))
        best.append(min(plans, key=lambda each: each.microseconds))
    return best[-1].layers


def _need_of(layer: Layer, needs: Mapping[str, Need]) -> Need | None:
    """Where the layer is needed, if its kernel can leave out the rest."""
    need = needs.get(layer.output.name) if layer.operator is TILED_CONV else None
    return need if need and (layer.attributes["kernel"] == 3 or need.reach == 0) else None


def _tactics(layer: Layer, max_batch: int, timer: Timer) -> list[int]:
    values, full = [], timer.best(layer, max_batch).tactic
    assert full
    for batch, largest in _SMALL_BATCHES:
        if largest < max_batch:
            values += [largest, *(timer.best(layer, batch).tactic or full)]
    return [*values, max_batch, *full]


def _add(graph: gs.Graph, layer: Layer, need: Need | None, tactics: list[int]) -> None:
    stored = [constant(each, np.float32) for each in (layer.weights, layer.bias)]
    attributes = layer.attributes | {"tactics": tactics, "reach": need.reach if need else -1}
    inputs = [*layer.inputs, *([need.marks] if need else ()), *stored]
    add_custom_node(graph, TILED_CONV, inputs, [layer.output], **attributes)
