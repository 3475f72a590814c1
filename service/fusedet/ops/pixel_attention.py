"""Self-attention among a feature map's pixels. Each head's channels are query, key, value."""

from collections.abc import Mapping
from typing import Any

from fusedet.ops.operator import Definition, Operator, floats, ints, reshaped, slice_of

KEY_CHANNELS, VALUE_CHANNELS = 32, 64
HEAD_CHANNELS = 2 * KEY_CHANNELS + VALUE_CHANNELS


def _define(attributes: Mapping[str, Any]) -> Definition:
    heads = attributes["heads"]
    body = (
        reshaped("split", "x", 0, heads, HEAD_CHANNELS, -1)
        + slice_of("query", "split", 2, 0, KEY_CHANNELS)
        + slice_of("key", "split", 2, KEY_CHANNELS, 2 * KEY_CHANNELS)
        + slice_of("value", "split", 2, 2 * KEY_CHANNELS, HEAD_CHANNELS)
        + floats("factor", attributes["scale"])
        + ints("leading", 0, heads * VALUE_CHANNELS)
        + "in_shape = Shape (x)\n"
        + slice_of("size", "in_shape", 0, 2, 4)
        + """
        key_rows = Transpose <perm = [0, 1, 3, 2]> (key)
        products = MatMul (key_rows, query)
        scaled = Mul (products, factor)
        shares = Softmax <axis = 2> (scaled)
        mixed = MatMul (value, shares)
        out_shape = Concat <axis = 0> (leading, size)
        out = Reshape (mixed, out_shape)
        """
    )
    return Definition(["x"], ["out"], body)


PIXEL_ATTENTION = Operator(
    "PixelAttention_TRT", "1", _define, {"heads": "int", "scale": "float"}, is_layer=True
)
