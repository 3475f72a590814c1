"""Moves a graph between FP32 and FP16."""

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from fusedet.graph.editing import add_node, ancestors, constant, nodes_of, redirect, tidy, values_of
from fusedet.graph.head import is_feature_convolution
from fusedet.ops import OPERATORS

FLOAT, HALF = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16


def widen(graph: gs.Graph) -> None:
    """Makes a `half=True` export FP32 throughout."""
    stored = [value for node in graph.nodes for value in node.attrs.values()]
    for tensor in [*graph.tensors().values(), *stored]:
        if isinstance(tensor, gs.Constant) and tensor.dtype == np.float16:
            tensor.values = tensor.values.astype(np.float32)
        elif isinstance(tensor, gs.Variable) and tensor.dtype == np.float16:
            tensor.dtype = np.dtype(np.float32)
    for node in nodes_of(graph, "Cast"):
        if node.attrs["to"] == HALF:
            node.attrs["to"] = FLOAT
        if node.attrs["to"] == FLOAT and node.inputs[0].dtype == np.float32:
            redirect(graph, node.outputs[0], node.inputs[0])
    tidy(graph)


def narrow_body(graph: gs.Graph) -> None:
    """Makes all up to the last feature convolutions FP16. Boxes and scores stay FP32."""
    last = [
        node
        for node in graph.nodes
        if is_feature_convolution(node) or (node.op in OPERATORS and not OPERATORS[node.op].widens)
    ]
    body = {id(node) for node in ancestors(node.outputs[0] for node in last)}
    casts: dict[str, gs.Tensor] = {}
    for node in list(graph.nodes):
        inside = id(node) in body
        if inside and node.op == "Cast" and node.attrs["to"] == FLOAT:
            node.attrs["to"] = HALF
        # Resize takes its scales in FP32 whatever the type of its data.
        for index, tensor in enumerate(node.inputs[:1] if node.op == "Resize" else node.inputs):
            if tensor.dtype is not None and tensor.dtype != np.float32:
                continue
            values = values_of(tensor)
            is_half = any(id(maker) in body for maker in tensor.inputs)
            if values is not None:
                if inside:
                    node.inputs[index] = constant(values, np.float16)
            elif tensor.name and is_half != inside:
                if node.op in OPERATORS and OPERATORS[node.op].widens:
                    continue
                if tensor.name not in casts:
                    cast = add_node(graph, "Cast", [tensor], to=HALF if inside else FLOAT)
                    casts[tensor.name] = cast
                node.inputs[index] = casts[tensor.name]
    tidy(graph)
