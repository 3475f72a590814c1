"""Small tools for reading and rewriting onnx-graphsurgeon graphs."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from fusedet.ops.operator import DOMAIN, Definition, Operator

BATCH = "batch"
RESHAPING = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")  # These move no values.
_numbers = count()


def fresh_name(stem: str) -> str:
    """A unique name for a new node or tensor."""
    return f"fusedet/{stem}_{next(_numbers)}"


def avoid_names_in(graph: gs.Graph) -> None:
    """For a graph that another process optimised, whose names `fresh_name` would give again."""
    names = [*graph.tensors(), *(node.name for node in graph.nodes)]
    found = filter(None, map(re.compile(r"fusedet/.*_(\d{1,7})").fullmatch, names))
    highest = max((int(each[1]) for each in found), default=0)
    while next(_numbers) < highest:
        pass


def constant(values: Any, dtype: type[np.generic] = np.int64) -> gs.Constant:
    return gs.Constant(fresh_name("constant"), np.asarray(values, dtype))


def values_of(tensor: gs.Tensor) -> np.ndarray | None:
    """A constant tensor's values, or None if the tensor is not constant."""
    return tensor.values if isinstance(tensor, gs.Constant) else None


def nodes_of(graph: gs.Graph, *ops: str) -> list[gs.Node]:
    return [node for node in graph.nodes if node.op in ops]


def producer(tensor: gs.Tensor, *ops: str) -> gs.Node | None:
    """The node that makes `tensor`, if it is one of `ops`."""
    return tensor.inputs[0] if tensor.inputs and tensor.inputs[0].op in ops else None


def sole_consumer(graph: gs.Graph, tensor: gs.Tensor, op: str) -> gs.Node | None:
    """The one node that reads `tensor`, if it is an `op` and nothing else needs the tensor."""
    readers = {id(node): node for node in tensor.outputs}
    if len(readers) != 1 or any(tensor is output for output in graph.outputs):
        return None
    (reader,) = readers.values()
    return reader if reader.op == op else None


def other_input(node: gs.Node, tensor: gs.Tensor) -> gs.Tensor:
    return node.inputs[1] if node.inputs[0] is tensor else node.inputs[0]


def axis_of(node: gs.Node, default: int = 0) -> int:
    return int(node.attrs.get("axis", default)) % len(node.inputs[0].shape)


def ancestors(
    tensors: Iterable[gs.Tensor], stop: Callable[[gs.Node], bool] = lambda _: False
) -> list[gs.Node]:
    """The nodes that `tensors` depend on, up to and including those where `stop` holds."""
    found: dict[int, gs.Node] = {}
    stack = list(tensors)
    while stack:
        for node in stack.pop().inputs:
            if id(node) not in found:
                found[id(node)] = node
                if not stop(node):
                    stack.extend(node.inputs)
    return list(found.values())


def add_node(
    graph: gs.Graph,
    op: str,
    inputs: Sequence[gs.Tensor],
    shape: Sequence[int | str] | None = None,
    **attributes: Any,
) -> gs.Variable:
    output = gs.Variable(fresh_name(op), shape=shape)
    graph.nodes.append(gs.Node(op, fresh_name(op), attributes, list(inputs), [output]))
    return output


def add_custom_node(
    graph: gs.Graph,
    operator: Operator,
    inputs: Sequence[gs.Tensor],
    outputs: Sequence[gs.Tensor],
    **attributes: Any,
) -> None:
    """Adds a custom node that replaces the current producers of `outputs`."""
    for output in outputs:
        output.inputs.clear()
    attributes |= operator.plugin_id
    name = fresh_name(operator.name)
    graph.nodes.append(
        gs.Node(operator.name, name, attributes, list(inputs), list(outputs), domain=DOMAIN)
    )


def add_definition(
    graph: gs.Graph, definition: Definition, inputs: Mapping[str, gs.Tensor]
) -> list[gs.Tensor]:
    """Appends a definition as plain nodes, and returns its outputs."""
    tensors = dict(inputs)
    for node in definition.to_function("inlined", graph.opset).node:
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        if node.op_type == "Constant":
            values = onnx.numpy_helper.to_array(attributes["value"])
            tensors[node.output[0]] = constant(values, values.dtype.type)
            continue
        tensors |= {name: gs.Variable(fresh_name(name)) for name in node.output}
        graph.nodes.append(
            gs.Node(
                node.op_type,
                fresh_name(node.op_type),
                attributes,
                [tensors[name] for name in node.input],
                [tensors[name] for name in node.output],
            )
        )
    return [tensors[name] for name in definition.outputs]


def redirect(graph: gs.Graph, old: gs.Tensor, new: gs.Tensor) -> None:
    """Replaces `old` with `new` in every node's inputs and in the graph's outputs."""
    for node in list(old.outputs):
        for index, tensor in enumerate(node.inputs):
            if tensor is old:
                node.inputs[index] = new
    graph.outputs = [new if tensor is old else tensor for tensor in graph.outputs]


def tidy(graph: gs.Graph) -> None:
    """Removes unused nodes and sorts the graph topologically."""
    graph.cleanup().toposort()
