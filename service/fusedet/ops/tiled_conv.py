"""A FusedConv with the layers around it, and with tactics that were timed on one kind of GPU.

It has FusedConv's attributes, except for `depthwise`, and these:
    before: a `Before`. With PIXELS, the input is PixelStem's, and `sources` gives its channels.
    channels: the output channels of the main convolution.
    after: an `After`. The residual is added to that layer's result.
    reach: -1, or else there is one more input, from PassingAnchors. The result is then undefined
        further than this many pixels from a marked one.
    tactics: for each range of batch sizes, the largest of them and then a `Tactic`.
The weights of all layers are flattened and joined, and so are their biases.
"""

import math
from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple

from fusedet.ops.fused_conv import FUSED_CONV, convolved, finished, joined_sources
from fusedet.ops.operator import Definition, Operator, reshaped, silu, slice_of
from fusedet.ops.pixel_stem import PLANES


class Before(IntEnum):
    NOTHING, DEPTHWISE, PIXELS = range(3)


class After(IntEnum):
    """A 1 x 1 convolution, without or with SiLU."""

    NOTHING, LINEAR, SILU = range(3)


class Tactic(NamedTuple):
    """kernels/tiled_convolution.h explains each field."""

    channels: int
    row_tiles: int
    warp_groups: int
    tile_width: int
    depth: int
    stages: int
    resident: int


def _define(attributes: Mapping[str, Any]) -> Definition:
    before, after, kernel = attributes["before"], attributes["after"], attributes["kernel"]
    depth, channels = sum(attributes["sources"][2::4]), attributes["channels"]
    # For each layer: the shape of its weights, its stride, its groups, and whether SiLU follows.
    layers = [((channels, depth, kernel, kernel), attributes["stride"], 1, attributes["silu"])]
    if before == Before.PIXELS:
        body, result = "pixels = Identity (x0)\n" + PLANES, "planes"
        layers.insert(0, ((depth, 3, 3, 3), 2, 1, True))
    else:
        body, result = joined_sources(attributes["sources"]), "joined"
    if before == Before.DEPTHWISE:
        layers.insert(0, ((depth, 1, 3, 3), 1, depth, True))
    if after:
        layers.append(((attributes["out_shape"][0], channels, 1, 1), 1, 1, after == After.SILU))
    weights = biases = 0
    for index, (shape, stride, groups, has_silu) in enumerate(layers):
        at = f"layer{index}"
        body += slice_of(f"{at}_flat", "weights", 0, weights, weights := weights + math.prod(shape))
        body += slice_of(f"{at}_bias", "bias", 0, biases, biases := biases + shape[0])
        body += reshaped(f"{at}_weights", f"{at}_flat", *shape)
        body += convolved(at, f"{result}, {at}_weights, {at}_bias", shape[2], stride, groups)
        body += silu(f"{at}_silu", at) if has_silu else ""
        result = f"{at}_silu" if has_silu else at
    if attributes["reach"] < 0:
        return finished(attributes, body, result)
    # ONNX Runtime cannot load a function that has an unused input.
    return finished(attributes, body + "unused = Shape (needed)\n", result, "needed")


TILED_CONV = Operator(
    "TiledConv_TRT",
    "1",
    _define,
    {name: kind for name, kind in FUSED_CONV.attributes.items() if name != "depthwise"}
    | {"before": "int", "channels": "int", "after": "int", "reach": "int", "tactics": "ints"},
    stored_inputs=("weights", "bias"),
    is_layer=True,
)
