"""Multi-scale deformable attention (Zhu et al., 2021): a weighted sum of bilinear samples.

Inputs:
    values: [batch, cells, heads, channels]. The cells are each level's, row after row.
    weights: [batch * heads, 1, queries, points], with each level's points in turn.
    grid: [batch * heads, queries, points, 2]. As in GridSample, x and y run from -1 to 1.
Output: [batch, queries, heads * channels].

Attributes:
    levels: the height, the width and the number of points of each level.
    heads, channels: as in `values`.
"""

from collections.abc import Mapping
from typing import Any

from fusedet.ops.operator import Definition, Operator, ints, reshaped, slice_of

GRID_INPUT = 2
MAX_LEVELS, CHANNEL_MULTIPLE = 5, 8  # as in kernels/deformable_attention.h


def _define(attributes: Mapping[str, Any]) -> Definition:
    """It needs opset 16, as does any graph that has such attention."""
    flat, heads, channels = attributes["levels"], attributes["heads"], attributes["channels"]
    body, cell, point, samples = "planes = Transpose <perm = [0, 2, 3, 1]> (values)\n", 0, 0, []
    for level in range(len(flat) // 3):
        height, width, points = flat[3 * level : 3 * level + 3]
        body += slice_of(f"cells{level}", "planes", 3, cell, cell := cell + height * width)
        body += reshaped(f"map{level}", f"cells{level}", -1, channels, height, width)
        body += slice_of(f"grid{level}", "grid", 2, point, point := point + points)
        body += f"samples{level} = GridSample (map{level}, grid{level})\n"
        samples.append(f"samples{level}")
    body += f"""
        {ints("last", 3)}
        {ints("leading", -1, heads * channels)}
        samples = Concat <axis = 3> ({", ".join(samples)})
        weighted = Mul (samples, weights)
        summed = ReduceSum <keepdims = 0> (weighted, last)
        grid_shape = Shape (grid)
        {slice_of("queries", "grid_shape", 0, 1, 2)}
        columns_shape = Concat <axis = 0> (leading, queries)
        columns = Reshape (summed, columns_shape)
        out = Transpose <perm = [0, 2, 1]> (columns)
        """
    return Definition(["values", "weights", "grid"], ["out"], body)


DEFORMABLE_ATTENTION = Operator(
    "DeformableAttention_TRT",
    "1",
    _define,
    {"levels": "ints", "heads": "int", "channels": "int"},
    is_layer=True,
    fp32_inputs=(GRID_INPUT,),
)
