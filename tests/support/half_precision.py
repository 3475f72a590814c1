"""Runs a detector on the CPU with the rounding that its FP16 engine has."""

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from fusedet.graph.editing import add_node, fresh_name, tidy, values_of
from fusedet.graph.exporting import export_model, export_plain, operator_name
from fusedet.graph.for_tensorrt import tensor_precisions
from fusedet.graph.passes.precision import FLOAT, HALF, detector_to_fp16


def with_fp16_rounding(optimized, convert=detector_to_fp16):
    """Every FP16 node computes in FP32 and rounds its result, as if TensorRT fused nothing."""
    model = onnx.shape_inference.infer_shapes(optimized)
    del model.functions[:]
    for node in model.graph.node:
        node.op_type = operator_name(node.op_type)
    convert(graph := gs.import_onnx(model))
    precisions = tensor_precisions(export_plain(graph))
    for node in list(graph.nodes):
        for tensor in node.inputs:
            if values_of(tensor) is not None and tensor.dtype == np.float16:
                tensor.values = tensor.values.astype(np.float32)
        if node.op == "Cast" and node.attrs["to"] == HALF:
            node.attrs["to"] = FLOAT
        for index, result in enumerate(list(node.outputs)):
            if precisions.get(result.name) == "fp16" and result.dtype in (None, np.float32):
                node.outputs[index] = exact = gs.Variable(fresh_name("exact"))
                half = add_node(graph, "Cast", [exact], to=HALF)
                add_node(graph, "Cast", [half], to=FLOAT).inputs[0].outputs = [result]
    tidy(graph)
    return export_model(graph)
