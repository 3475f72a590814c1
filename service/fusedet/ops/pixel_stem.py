"""A first layer on packed 8-bit pixels: divide by 255, convolve (3 x 3, stride 2), then SiLU."""

from fusedet.ops.fused_conv import convolved
from fusedet.ops.operator import Definition, Operator, floats, ints, reshaped, silu

# Lines that compute `planes` from `pixels`.
PLANES = (
    ints("channel_axis", 1)
    + ints("byte_values", 1, 256, 65536)
    + reshaped("byte_places", "byte_values", 3, 1, 1)
    + ints("byte_range", 256)
    + floats("brightest", 255)
    + """
    wide = Cast <to = 7> (pixels)
    stacked = Unsqueeze (wide, channel_axis)
    shifted = Div (stacked, byte_places)
    bytes = Mod (shifted, byte_range)
    levels = Cast <to = 1> (bytes)
    planes = Div (levels, brightest)
    """
)
_BODY = PLANES + convolved("summed", "planes, weights, bias", 3, 2) + silu("out", "summed")

PIXEL_STEM = Operator(
    "PixelStem_TRT",
    "1",
    lambda _: Definition(["pixels", "weights", "bias"], ["out"], _BODY),
    {"out_shape": "ints"},
    stored_inputs=("weights", "bias"),
    is_layer=True,
)
