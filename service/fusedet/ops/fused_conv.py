"""A convolution with the slices, upsampling and concatenation before it, and SiLU and Add after.

Attributes:
    sources: four values for each range of channels that is concatenated into the input: the
        input's index, the first channel, the count, and 1 to upsample it twofold.
    residual: the index and first channel of the input that is added last, or -1, 0.
    out_shape: channels, height, width.
    kernel, stride, depthwise, silu: the padding is kernel // 2.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from fusedet.ops.operator import Definition, Operator, floats, silu, slice_of

MAX_SOURCES = 8
CHANNEL_MULTIPLE = 8


def joined_sources(flat: Sequence[int]) -> str:
    """Lines that compute `joined`."""
    body, parts = floats("twofold", 1, 1, 2, 2), []
    for index in range(len(flat) // 4):
        source, start, count, upsampled = flat[4 * index : 4 * index + 4]
        part = f"part{index}"
        body += slice_of(part, f"x{source}", 1, start, start + count)
        if upsampled:
            body += (
                f'{part}_up = Resize <mode = "nearest", nearest_mode = "floor", '
                f'coordinate_transformation_mode = "asymmetric"> ({part}, , twofold)\n'
            )
        parts.append(f"{part}_up" if upsampled else part)
    return body + f"joined = Concat <axis = 1> ({', '.join(parts)})\n"


def convolved(name: str, operands: str, kernel: int, stride: int = 1, groups: int = 1) -> str:
    return (
        f"{name} = Conv <pads = {[kernel // 2] * 4}, strides = {[stride] * 2}, "
        f"group = {groups}> ({operands})\n"
    )


def finished(
    attributes: Mapping[str, Any], body: str, result: str, *more_inputs: str
) -> Definition:
    """The definition that adds the residual, if there is one, to `result`."""
    (residual, start), channels = attributes["residual"], attributes["out_shape"][0]
    if residual >= 0:
        body += slice_of("skip", f"x{residual}", 1, start, start + channels)
        body += f"added = Add ({result}, skip)\n"
        result = "added"
    inputs = [f"x{index}" for index in range(max(residual, *attributes["sources"][::4]) + 1)]
    return Definition([*inputs, *more_inputs, "weights", "bias"], [result], body)


def _define(attributes: Mapping[str, Any]) -> Definition:
    groups = attributes["out_shape"][0] if attributes["depthwise"] else 1
    geometry = attributes["kernel"], attributes["stride"], groups
    body = joined_sources(attributes["sources"])
    body += convolved("summed", "joined, weights, bias", *geometry)
    if attributes["silu"]:
        return finished(attributes, body + silu("activated", "summed"), "activated")
    return finished(attributes, body, "summed")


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
