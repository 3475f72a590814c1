"""Matches a model's custom nodes to the loaded operators, and finds the unimplemented nodes."""

import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from fusedet.core.errors import ModelError
from fusedet.graph.editing import add_custom_node, nodes_of, tidy
from fusedet.graph.exporting import attributes_of
from fusedet.ops import OPERATORS
from fusedet.ops.operator import DOMAIN, Operator

_STANDARD = ("", "ai.onnx")
_PLUGIN_ID_ATTRIBUTES = ("plugin_namespace", "plugin_version")
WRITE_AN_OPERATOR = (
    "Load a library that has it with --plugin-library (docs/operators.md shows how to write one), "
    "or export the model without it"
)


def is_standard(node: onnx.NodeProto) -> bool:
    return node.domain in _STANDARD and onnx.defs.has(node.op_type)


def adopt_custom_nodes(model: onnx.ModelProto) -> None:
    """A node that is named like a loaded operator becomes that operator, whatever its domain."""
    for node in model.graph.node:
        if is_standard(node) or not (operator := OPERATORS.get(node.op_type)):
            continue
        attributes = attributes_of(node)
        _check_node(operator, attributes, len(node.input))
        attributes |= operator.plugin_id
        node.CopyFrom(
            onnx.helper.make_node(
                node.op_type, node.input, node.output, node.name, domain=DOMAIN, **attributes
            )
        )
        if all(each.domain != DOMAIN for each in model.opset_import):
            model.opset_import.add(domain=DOMAIN, version=1)


def use_plugins(graph: gs.Graph, ops: Sequence[str]) -> None:
    """Replaces the nodes of each standard operator OP in `ops` with the plugin OP_TRT."""
    for op in ops:
        if not (operator := OPERATORS.get(f"{op}_TRT")):
            raise ModelError(
                f"--use-plugin {op} needs an operator named {op}_TRT, and `fusedet ops` lists "
                "none. Correct the name, or add its library with --plugin-library."
            )
        for node in nodes_of(graph, op):
            if node.inputs[0].dtype != np.float64:  # TensorRT has no FP64.
                _check_node(operator, node.attrs, len(node.inputs))
                add_custom_node(graph, operator, node.inputs, list(node.outputs), **node.attrs)
    tidy(graph)


def _check_node(operator: Operator, attributes: Mapping[str, Any], inputs: int) -> None:
    def refuse(problem: str) -> ModelError:
        return ModelError(f"A {operator.name} node {problem}. Correct the export or the operator.")

    if attributes.get("plugin_version", b"").decode() not in ("", operator.version):
        raise refuse(f"asks for a version other than {operator.version}")
    if unknown := attributes.keys() - {*operator.attributes, *_PLUGIN_ID_ATTRIBUTES}:
        raise refuse(f"has the attribute {min(unknown)}, which the operator does not declare")
    for name, kind in operator.attributes.items():
        if name not in attributes or _kind_of(attributes[name]) != kind:
            raise refuse(f"needs the attribute {name}, as {kind}")
        if kind.startswith("int") and any(abs(n) >= 2**31 for n in np.ravel(attributes[name])):
            raise refuse(f"has a value in {name} that does not fit 32 bits")
    if inputs != (expected := len(operator.define(attributes).inputs)):
        raise refuse(f"has {inputs} inputs, and the operator takes {expected}")


def _kind_of(value: Any) -> str:
    if isinstance(value, list):
        return f"{_kind_of(value[0])}s" if value else "an empty list"
    return "string" if isinstance(value, str | bytes) else type(value).__name__


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """Yields every node, including those in subgraphs."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def unimplemented(model: onnx.ModelProto) -> Counter[str]:
    """Counts the nodes of each operator that neither a plugin nor ONNX Runtime implements."""
    defined = {(each.domain, each.name) for each in model.functions} | _runtime_kernels()
    return Counter(
        node.op_type
        for node in all_nodes(model.graph)
        if not is_standard(node)
        and (node.domain, node.op_type) not in defined
        and not (node.domain == DOMAIN and node.op_type in OPERATORS)
    )


def require_implemented(model: onnx.ModelProto, ignored: Sequence[str] = ()) -> None:
    if missing := sorted(unimplemented(model).keys() - set(ignored)):
        raise ModelError(f"Nothing implements {', '.join(missing)}. {WRITE_AN_OPERATOR}.")


@functools.cache
def _runtime_kernels() -> set[tuple[str, str]]:
    return {(each.domain, each.op_name) for each in runtime.get_all_opkernel_def()}
