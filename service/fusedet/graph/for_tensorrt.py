"""Derives TensorRT's copy of an optimised model."""

import numpy as np
import onnx

from fusedet.graph.editing import nodes_of, tidy
from fusedet.graph.exporting import export_plain
from fusedet.graph.importing import import_optimized
from fusedet.graph.passes.older_forms import to_older_forms
from fusedet.graph.passes.precision import FLOAT, HALF, detector_to_fp16, layers_to_fp16
from fusedet.ops import OPERATORS
from fusedet.spec.detector_io import DetectorIO
from fusedet.spec.model import ModelIO
from fusedet.spec.options import Precision
from fusedet.spec.tensor_io import TensorIO

_TO_FP16 = {DetectorIO: detector_to_fp16, TensorIO: layers_to_fp16}


def for_tensorrt(
    model: onnx.ModelProto, precision: Precision, io_type: type[ModelIO] = DetectorIO
) -> onnx.ModelProto:
    """Converts the model to `precision`, and removes its local functions.

    TensorRT's parser would silently run a local function in place of its plugin.
    """
    graph = import_optimized(model)
    for node in nodes_of(graph, *OPERATORS):
        for name in reversed(OPERATORS[node.op].stored_inputs):
            node.attrs[name] = node.inputs.pop().values.astype(np.float32).ravel().tolist()
    to_older_forms(graph)
    tidy(graph)
    if precision == "fp16":
        _TO_FP16[io_type](graph)
    return export_plain(graph)


def tensor_precisions(typed: onnx.ModelProto) -> dict[str, Precision]:
    """Maps each tensor's name to the precision of the part of the graph that it is in."""
    names: dict[int, Precision] = {HALF: "fp16", FLOAT: "fp32"}
    found = {each.name: names.get(each.type.tensor_type.elem_type) for each in typed.graph.input}
    for node in typed.graph.node:
        precision = next(filter(None, map(found.get, node.input)), None)
        if node.op_type == "Cast":
            precision = names.get(onnx.helper.get_node_attr_value(node, "to"))
        elif operator := OPERATORS.get(node.op_type):
            from_integers: Precision = "fp16" if operator.is_layer else "fp32"
            precision = "fp32" if operator.widens else precision or from_integers
        found.update(dict.fromkeys(node.output, precision))
    return {name: precision for name, precision in found.items() if precision}
