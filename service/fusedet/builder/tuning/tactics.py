"""Lists the tactics of TiledConv that are worth timing for a layer."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Any

from fusedet.ops.tiled_conv import Before, Tactic

# The numbers of output channels that kernels/tiled_*.cu have kernels for, by `before` and `kernel`.
_CHANNELS = {
    (Before.NOTHING, 1): (32, 64, 80, 128, 256),
    (Before.NOTHING, 3): (16, 32, 64, 128),
    (Before.DEPTHWISE, 1): (64, 80, 128, 256),
    (Before.PIXELS, 3): (32, 64),
}
_MAX_PADDING = 1.35


def candidates(layer: Mapping[str, Any]) -> list[Tactic]:
    """For a TiledConv's attributes. The kernel refuses those that do not fit the GPU."""
    depth, (out, height, width) = sum(layer["sources"][2::4]), layer["out_shape"]
    is_pointwise = layer["kernel"] == 1 and not layer["before"]
    least = 32 if is_pointwise else 16
    depths = [each for each in (16, 32, 64, 128) if least <= each < 2 * max(depth, least)]
    found = []
    for channels, rows, groups in product(_channels(layer, out), (1, 2), (1, 2, 3, 4)):
        widths = [1] if is_pointwise else _widths(64 * rows * groups, layer, height, width)
        weights = channels * depth * layer["kernel"] ** 2 * 2
        residents = [0] * (weights > 20_000) + [1] * (weights < 170_000)
        for rest in product(widths, depths, (2, 3, 4), residents):
            found.append(Tactic(channels, rows, groups, *rest))
    return found


def _channels(layer: Mapping[str, Any], out: int) -> list[int]:
    channels, available = layer["channels"], _CHANNELS[layer["before"], layer["kernel"]]
    if layer["after"]:
        return [each for each in available if max(channels, out) <= each <= 128][:2]
    most = _MAX_PADDING * max(channels, available[0])
    return [
        each
        for each in available
        if math.ceil(channels / each) * each <= most and each * 8 >= channels
    ] or [available[-1]]


def _widths(pixels: int, layer: Mapping[str, Any], height: int, width: int) -> list[int]:
    """The tile widths that compute the fewest unused pixels and load the smallest halo."""

    def cost(tile_width: int) -> float:
        lines = pixels // tile_width
        tiles = math.ceil(width / tile_width) / lines
        conflicts = 1 if tile_width % 8 == 0 else 1.05
        return tiles * (pixels + (tile_width + 2) * (lines + 2) / 2) * conflicts

    widths = range(min(4, width), min(pixels, width) + 1)
    if layer["before"] == Before.PIXELS:
        return sorted((each for each in widths if height % (pixels // each) == 0), key=cost)[:2]
    return sorted(widths, key=cost)[:2]
