"""Converts a graph between FP32 and FP16."""

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from fusedet.graph.editing import (
    add_node,
    ancestors,
    constant,
    fresh_name,
    nodes_of,
    redirect,
    tidy,
    values_of,
)
from fusedet.graph.passes.shapes import merge_reshapes
from fusedet.graph.passes.yolo_head import is_feature_convolution
from fusedet.ops import OPERATORS
from fusedet.ops.deformable_attention import DEFORMABLE_ATTENTION, GRID_INPUT
from fusedet.ops.multi_head_attention import MULTI_HEAD_ATTENTION

FLOAT, HALF = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16
_PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
_FP16_SAFE = {"Add", "Mul", "BatchNormalization", "MaxPool", "AveragePool", "GlobalAveragePool"}
_FP16_SAFE |= {"Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh"}
_FP16_SAFE |= {"Concat", "Split", "Slice", "Pad", "Reshape", "Flatten", "Transpose", "Resize"}
_BETWEEN_PRODUCTS = _FP16_SAFE | {"Softmax", "Div", "Erf", "Gelu"}
_MAX_HALF = np.finfo(np.float16).max


def to_fp32(graph: gs.Graph) -> None:
    """Converts an FP16 (`half=True`) export to FP32 throughout."""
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


def detector_to_fp16(graph: gs.Graph) -> None:
    """Converts to FP16 up to the last convolution or layer norm. Boxes and scores stay FP32."""
    if _has_deformable_attention(graph):
        # RF-DETR embeds its boxes with sines. TensorRT 8.6 cannot keep those Reshapes in FP32.
        if nodes_of(graph, "Sin"):
            merge_reshapes(graph)
        return nodes_to_fp16(graph, _transformer_body(graph))
    last = [
        node
        for node in graph.nodes
        if is_feature_convolution(node)
        or node.op == "LayerNormalization"
        or (node.op in OPERATORS and OPERATORS[node.op].is_layer)
    ]
    before = ancestors(node.outputs[0] for node in last)
    nodes_to_fp16(
        graph, {id(node) for node in before if node.op not in OPERATORS or _takes_half(node)}
    )


def _has_deformable_attention(graph: gs.Graph) -> bool:
    """Whether it is of RT-DETR's kind. Some YOLOs have such attention too, but need NMS."""
    if nodes_of(graph, DEFORMABLE_ATTENTION.name):
        return True
    samples = [node.outputs[0] for node in nodes_of(graph, "GridSample")]
    is_nms_free = not nodes_of(graph, "NonMaxSuppression", *OPERATORS)
    return is_nms_free and any(node.op in ("MatMul", "Gemm") for node in ancestors(samples))


def _transformer_body(graph: gs.Graph) -> set[int]:
    """The nodes of a transformer detector that can be FP16: products, and what joins them.

    Layer norms stay FP32, and with them the sums between layers. So does all that decides a
    position, a ranking or a score, from the last product on: FP16 is only good to a third of a
    pixel in 640, and each of the decoder's layers adds to the error of the one before.
    """
    exact = [node.inputs[1] for node in nodes_of(graph, "GridSample")]
    exact += [node.inputs[GRID_INPUT] for node in nodes_of(graph, DEFORMABLE_ATTENTION.name)]
    exact += [node.inputs[0] for node in nodes_of(graph, "TopK")] + graph.outputs
    products = _PRODUCTS | {DEFORMABLE_ATTENTION.name, MULTI_HEAD_ATTENTION.name}
    kept = set(map(id, ancestors(exact, stop=lambda node: node.op in products)))
    body: set[int] = set()

    def fits(tensor: gs.Tensor) -> bool:
        if (values := values_of(tensor)) is None:
            return not tensor.name or any(id(node) in body for node in tensor.inputs)
        return values.dtype.kind != "f" or bool(np.abs(values).max(initial=0) <= _MAX_HALF)

    for node in graph.nodes:
        follows = node.op in _BETWEEN_PRODUCTS and all(map(fits, node.inputs))
        if id(node) not in kept and (follows or node.op in products):
            body.add(id(node))
    return body


def layers_to_fp16(graph: gs.Graph) -> None:
    """Converts convolutions, matrix products and the FP16-safe nodes after them to FP16.

    The graph's inputs and outputs keep their types.
    """
    if any(isinstance(value, gs.Graph) for node in graph.nodes for value in node.attrs.values()):
        return  # A Loop or If body reads outer tensors directly, so no Cast can be inserted.
    for output in graph.outputs:
        for producer in list(output.inputs):
            inner = gs.Variable(fresh_name("result"), output.dtype)
            producer.outputs = [inner if each is output else each for each in producer.outputs]
            graph.nodes.append(gs.Node("Identity", fresh_name("end"), {}, [inner], [output]))
    tidy(graph)
    body: set[int] = set()
    for node in graph.nodes:
        follows = any(id(producer) in body for each in node.inputs for producer in each.inputs)
        leads = node.op in _PRODUCTS or _takes_half(node)
        if node.outputs[0].dtype == np.float32 and (leads or (follows and node.op in _FP16_SAFE)):
            body.add(id(node))
    nodes_to_fp16(graph, body)


def _takes_half(node: gs.Node) -> bool:
    return node.op in OPERATORS and OPERATORS[node.op].takes_half


def nodes_to_fp16(graph: gs.Graph, body: set[int]) -> None:
    """Converts the nodes whose ids are in `body` to FP16, with Casts at the boundary."""
    casts: dict[str, gs.Tensor] = {}
    for node in list(graph.nodes):
        if id(node) in body and node.op == "Cast" and node.attrs["to"] == FLOAT:
            node.attrs["to"] = HALF
        fp32_inputs = OPERATORS[node.op].fp32_inputs if node.op in OPERATORS else ()
        # Resize takes its scales in FP32 whatever the type of its data.
        for index, tensor in enumerate(node.inputs[:1] if node.op == "Resize" else node.inputs):
            if tensor.dtype is not None and tensor.dtype != np.float32:
                continue
            values, inside = values_of(tensor), id(node) in body and index not in fp32_inputs
            is_half = any(id(producer) in body for producer in tensor.inputs)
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
