"""Derives the CPU backend's copy of an optimised detector."""

import numpy as np
import onnx
from onnx.helper import make_node

from fusedet.graph.editing import fresh_name
from fusedet.graph.exporting import attributes_of
from fusedet.graph.importing import opset_of


def for_onnxruntime(optimized: onnx.ModelProto) -> onnx.ModelProto:
    """Decomposes DFL's Softmax, which ONNX Runtime would transpose into thousands of short rows."""
    model = onnx.ModelProto()
    model.CopyFrom(optimized)
    del model.graph.node[:]
    for node in optimized.graph.node:
        if node.op_type != "Softmax" or attributes_of(node).get("axis") != 1:
            model.graph.node.append(node)
            continue
        axes, maximum, shifted, exponentials, total = (fresh_name("softmax") for _ in range(5))
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1], np.int64), axes))
        (x,) = node.input
        model.graph.node.extend(
            [
                make_node("ReduceMax", [x, axes], [maximum])
                if opset_of(model) >= 18
                else make_node("ReduceMax", [x], [maximum], axes=[1]),
                make_node("Sub", [x, maximum], [shifted]),
                make_node("Exp", [shifted], [exponentials]),
                make_node("ReduceSum", [exponentials, axes], [total]),
                make_node("Div", [exponentials, total], node.output),
            ]
        )
    return model
