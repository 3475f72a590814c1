"""Finds the layers that follow one another directly, and the TiledConv that can replace some."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_graphsurgeon as gs

from fusedet.graph.editing import nodes_of, sole_consumer
from fusedet.ops import OPERATORS
from fusedet.ops.fused_conv import FUSED_CONV
from fusedet.ops.operator import Operator
from fusedet.ops.pixel_stem import PIXEL_STEM
from fusedet.ops.tiled_conv import TILED_CONV, After, Before

MAX_MERGED = 3


class Layer(NamedTuple):
    """A custom node, or one that could be added."""

    operator: Operator
    attributes: dict[str, Any]
    inputs: list[gs.Tensor]
    weights: np.ndarray
    bias: np.ndarray
    output: gs.Tensor
    by_tensorrt: bool = False  # whether TensorRT's kernels run it in place of the operator's

    @classmethod
    def of(cls, node: gs.Node) -> "Layer":
        operator, (*inputs, weights, bias) = OPERATORS[node.op], node.inputs
        attributes = {name: node.attrs[name] for name in operator.attributes}
        return cls(operator, attributes, inputs, weights.values, bias.values, node.outputs[0])


def find_chains(graph: gs.Graph) -> list[list[Layer]]:
    """Every layer is in one chain, where it reads all of the one before and nothing else."""
    chains: dict[str, list[Layer]] = {}  # by the name of the last output
    for node in nodes_of(graph, PIXEL_STEM.name, FUSED_CONV.name):
        layer, source = Layer.of(node), node.inputs[0]
        follows = (
            source.name in chains
            and sole_consumer(graph, source, FUSED_CONV.name)
            and layer.attributes["sources"] == [0, 0, source.shape[1], 0]
            and layer.attributes["residual"][0] < 0
        )
        chains[layer.output.name] = [*(chains.pop(source.name) if follows else ()), layer]
    return list(chains.values())


def as_tiled(layers: Sequence[Layer]) -> Layer | None:
    """One TiledConv, as yet without tactics, for this part of a chain. None if there is none."""
    first, before = layers[0], _as_before(layers[0])
    main, *later = layers[bool(before) :] or [first]
    shape, after = (main.attributes.get(name) for name in ("kernel", "stride")), After.NOTHING
    wanted = {Before.DEPTHWISE: [(1, 1)], Before.PIXELS: [(3, 2)]}.get(before)
    if main.attributes.get("depthwise", 1) or (wanted and tuple(shape) not in wanted):
        return None
    if len(layers) > 1 and first.attributes.get("residual", [-1])[0] >= 0:
        return None
    if later:
        if len(later) > 1 or later[0].attributes["kernel"] != 1:
            return None
        after = After.SILU if later[0].attributes["silu"] else After.LINEAR
    attributes = tiled_attributes(main.attributes) | {
        "sources": first.attributes.get("sources", main.attributes["sources"]),
        "out_shape": layers[-1].attributes["out_shape"],
        "before": int(before),
        "after": int(after),
    }
    weights = np.concatenate([each.weights.ravel() for each in layers])
    bias = np.concatenate([each.bias for each in layers])
    return Layer(TILED_CONV, attributes, first.inputs, weights, bias, layers[-1].output)


def tiled_attributes(fused: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the TiledConv that does a FusedConv's work and no more, without tactics."""
    kept = {name: each for name, each in fused.items() if name != "depthwise"}
    return kept | {"before": 0, "channels": fused["out_shape"][0], "after": 0, "reach": -1}


def _as_before(layer: Layer) -> Before:
    if layer.operator is PIXEL_STEM:
        return Before.PIXELS
    is_depthwise = layer.attributes["depthwise"] and layer.attributes["silu"]
    return Before.DEPTHWISE if is_depthwise else Before.NOTHING
