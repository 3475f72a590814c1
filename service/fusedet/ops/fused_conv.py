"""A convolution with the slices, upsampling and concatenation before it, and SiLU and Add after.

Attributes:
    sources: four values for each range of channels that is concatenated into the input: the
        input's index, the first channel, the count, and 1 to upsample it twofold.
    residual: the index and first channel of the input that is added last, or -1, 0.
    out_shape: channels, height, width.
    kernel, stride, depthwise, silu: the padding is kernel // 2.
"""

from collections.abc import Mapping
from typing import Any

from fusedet.ops.operator import Definition, Operator, floats, silu, slice_of

MAX_SOURCES = 8
CHANNEL_MULTIPLE = 8


def _define(attributes: Mapping[str, Any]) -> Definition:
    flat = attributes["sources"]
    sources = [flat[index : index + 4] for index in range(0, len(flat), 4)]
    residual, residual_start = attributes["residual"]
    channels, kernel, stride = (
        attributes["out_shape"][0],
        attributes["kernel"],
        attributes["stride"],
    )

    body, parts = floats("twofold", 1, 1, 2, 2), []
    for index, (source, start, count, upsampled) in enumerate(sources):
        part = f"part{index}"
        body += slice_of(part, f"x{source}", 1, start, start + count)
        if upsampled:
            body += (
                f'{part}_up = Resize <mode = "nearest", nearest_mode = "floor", '
                f'coordinate_transformation_mode = "asymmetric"> ({part}, , twofold)\n'
            )
        parts.append(f"{part}_up" if upsampled else part)
    body += (
        f"joined = Concat <axis = 1> ({', '.join(parts)})\n"
        f"summed = Conv <pads = {[kernel // 2] * 4}, strides = {[stride] * 2}, "
        f"group = {channels if attributes['depthwise'] else 1}> (joined, weights, bias)\n"
    )
    result = "summed"
    if attributes["silu"]:
        body += silu("activated", result)
        result = "activated"
    if residual >= 0:
        body += slice_of("skip", f"x{residual}", 1, residual_start, residual_start + channels)
        body += f"added = Add ({result}, skip)\n"
        result = "added"
    inputs = [f"x{index}" for index in range(max(residual, *flat[::4]) + 1)]
    return Definition([*inputs, "weights", "bias"], [result], body)


FUSED_CONV = Operator(
    "FusedConv_TRT",
    "1",
    _define,
    {
        "sources": "ints",
        "residual": "ints",
        "out_shape": "ints",
        "kernel": "int",
        "stride": "int",
        "depthwise": "int",
        "silu": "int",
    },
    stored_inputs=("weights", "bias"),
    is_layer=True,
)
CONVOLUTIONS = (FUSED_CONV,)
