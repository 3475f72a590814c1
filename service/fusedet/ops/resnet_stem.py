"""ResNet's first layers on packed 8-bit pixels: normalise, convolve (7 x 7), ReLU, then pool."""

from collections.abc import Mapping
from typing import Any

from fusedet.ops.fused_conv import convolved
from fusedet.ops.operator import Definition, Operator, floats, reshaped
from fusedet.ops.pixel_stem import PLANES


def _define(attributes: Mapping[str, Any]) -> Definition:
    body = PLANES
    for name in "mean", "std":
        body += floats(name, *attributes[name]) + reshaped(f"{name}s", name, 3, 1, 1)
    body += f"""
        centred = Sub (planes, means)
        normal = Div (centred, stds)
        {convolved("summed", "normal, weights, bias", 7, 2)}
        active = Relu (summed)
        out = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (active)
        """
    return Definition(["pixels", "weights", "bias"], ["out"], body)


RESNET_STEM = Operator(
    "ResNetStem_TRT",
    "1",
    _define,
    {"mean": "floats", "std": "floats"},
    stored_inputs=("weights", "bias"),
    is_layer=True,
)
