"""Scaled dot-product attention with several heads, between the projections of a transformer.

Inputs:
    queries: [batch, queries, heads * 32]
    keys, values: [batch, keys, heads * 32]
Output: the shape of `queries`.
"""

from collections.abc import Mapping
from typing import Any

from fusedet.ops.operator import Definition, Operator, floats, reshaped

HEAD_DEPTH = 32  # as in kernels/attention.h


def _define(attributes: Mapping[str, Any]) -> Definition:
    heads, inputs = attributes["heads"], ["queries", "keys", "values"]
    body = "".join(reshaped(f"split_{each}", each, 0, 0, heads, HEAD_DEPTH) for each in inputs)
    body += f"""
        {floats("factor", attributes["scale"])}
        query_rows = Transpose <perm = [0, 2, 1, 3]> (split_queries)
        key_columns = Transpose <perm = [0, 2, 3, 1]> (split_keys)
        value_rows = Transpose <perm = [0, 2, 1, 3]> (split_values)
        products = MatMul (query_rows, key_columns)
        scaled = Mul (products, factor)
        shares = Softmax <axis = 3> (scaled)
        mixed = MatMul (shares, value_rows)
        joined = Transpose <perm = [0, 2, 1, 3]> (mixed)
        {reshaped("out", "joined", 0, 0, heads * HEAD_DEPTH)}
        """
    return Definition(inputs, ["out"], body)


MULTI_HEAD_ATTENTION = Operator(
    "MultiHeadAttention_TRT", "1", _define, {"heads": "int", "scale": "float"}, is_layer=True
)
