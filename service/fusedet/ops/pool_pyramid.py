"""Three chained max pools of size `kernel` and stride 1, their results concatenated."""

from collections.abc import Mapping
from typing import Any

from fusedet.ops.operator import Definition, Operator

MAX_PIXELS = 1536


def _define(attributes: Mapping[str, Any]) -> Definition:
    kernel = attributes["kernel"]
    pool = f"MaxPool <kernel_shape = {[kernel] * 2}, pads = {[kernel // 2] * 4}>"
    body = f"a = {pool} (x)\nb = {pool} (a)\nc = {pool} (b)\nout = Concat <axis = 1> (a, b, c)"
    return Definition(["x"], ["out"], body)


POOL_PYRAMID = Operator("PoolPyramid_TRT", "1", _define)
