"""Exports an edited graph as an ONNX model, with a local function for each custom node."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as runtime_errors

from fusedet.ops import OPERATORS
from fusedet.ops.operator import DOMAIN

_IR_VERSION = 8  # the first version with local functions
ONNXRUNTIME_ERRORS = (
    runtime_errors.Fail,
    runtime_errors.InvalidArgument,
    runtime_errors.InvalidGraph,
    runtime_errors.NotImplemented,
    runtime_errors.RuntimeException,
)


def export_plain(graph: gs.Graph) -> onnx.ModelProto:
    """Exports the graph without local functions, so its custom nodes have no definitions."""
    model: onnx.ModelProto = gs.export_onnx(graph, do_type_check=False)
    model.ir_version = _IR_VERSION
    versions = {each.domain: each.version for each in model.opset_import}
    del model.graph.value_info[:], model.functions[:], model.opset_import[:]
    model.opset_import.add(domain="", version=graph.opset)
    for domain in sorted({node.domain for node in model.graph.node} - {""}):
        model.opset_import.add(domain=domain, version=versions.get(domain, 1))
    return model


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}


def operator_name(op_type: str) -> str:
    """Removes the numeric suffix that `export_model` may add to an operator's name."""
    return op_type.partition(".")[0]


def export_model(graph: gs.Graph) -> onnx.ModelProto:
    """Exports the graph with a local function for each custom node, so ONNX Runtime can run it.

    An operator's second and later definitions are called NAME.1, NAME.2 and so on. ONNX has
    function overloads for this, but ONNX Runtime confuses them.
    """
    model = export_plain(graph)
    variants: dict[str, list[str]] = {}
    for node in model.graph.node:
        if node.domain != DOMAIN:
            continue
        attributes = attributes_of(node)
        definition = OPERATORS[node.op_type].define(attributes)
        bodies = variants.setdefault(node.op_type, [])
        is_new = definition.body not in bodies
        if is_new:
            bodies.append(definition.body)
        if index := bodies.index(definition.body):
            node.op_type += f".{index}"
        if is_new:
            function = definition.to_function(node.op_type, graph.opset)
            function.attribute.extend(attributes)
            model.functions.append(function)
    return model


def evaluate(
    model: onnx.ModelProto, feeds: Mapping[str, np.ndarray], outputs: Sequence[str] | None = None
) -> list[np.ndarray]:
    """Runs a model once on ONNX Runtime."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = False
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return list(session.run(outputs, dict(feeds)))
