import onnx_graphsurgeon as gs

from fusedet.graph.editing import (
    add_custom_node,
    add_node,
    axis_of,
    constant,
    nodes_of,
    other_input,
    producer,
    redirect,
    sole_consumer,
    tidy,
    values_of,
)
from fusedet.ops.pixel_attention import HEAD_CHANNELS, KEY_CHANNELS, PIXEL_ATTENTION, VALUE_CHANNELS


def fuse_attention(graph: gs.Graph) -> None:
    """value @ softmax(scale * query.T @ key).T over a feature map's pixels becomes one node."""
    for softmax in nodes_of(graph, "Softmax"):
        if len(softmax.inputs[0].shape or ()) == 4 and axis_of(softmax, -1) == 3:
            _fuse(graph, softmax)
    tidy(graph)


def _unscaled(tensor: gs.Tensor) -> tuple[gs.Tensor, float]:
    if product := producer(tensor, "Mul"):
        for factor in product.inputs:
            values = values_of(factor)
            if values is not None and values.size == 1:
                return other_input(product, factor), float(values.item())
    return tensor, 1.0


def _swaps_last_axes(node: gs.Node | None) -> bool:
    return node is not None and list(node.attrs.get("perm", ())) == [0, 1, 3, 2]


def _fuse(graph: gs.Graph, softmax: gs.Node) -> None:
    products, late_scale = _unscaled(softmax.inputs[0])
    compare = producer(products, "MatMul")
    query_rows = producer(compare.inputs[0], "Transpose") if compare else None
    attention = sole_consumer(graph, softmax.outputs[0], "Transpose")
    if not (compare and query_rows and attention):
        return
    query, early_scale = _unscaled(query_rows.inputs[0])
    split = producer(query, "Split")
    mix = sole_consumer(graph, attention.outputs[0], "MatMul")
    if not (split and mix and _swaps_last_axes(query_rows) and _swaps_last_axes(attention)):
        return
    parts = [query, compare.inputs[1], mix.inputs[0]]
    flatten = producer(split.inputs[0], "Reshape")
    restore = sole_consumer(graph, mix.outputs[0], "Reshape")
    if not (flatten and restore and list(map(id, parts)) == list(map(id, split.outputs))):
        return
    features = flatten.inputs[0]
    if len(features.shape) != 4:
        return
    batch, _, height, width = features.shape
    heads = query.shape[1]
    sizes = (KEY_CHANNELS, KEY_CHANNELS, VALUE_CHANNELS)
    shape = [batch, heads * VALUE_CHANNELS, height, width]
    if [list(part.shape) for part in parts] != [[batch, heads, n, height * width] for n in sizes]:
        return
    if list(restore.outputs[0].shape) != shape:
        return
    outputs = list(restore.outputs)
    add_custom_node(
        graph, PIXEL_ATTENTION, [features], outputs, heads=heads, scale=early_scale * late_scale
    )
    for reader in list(parts[2].outputs):
        if reader.op == "Reshape" and list(reader.outputs[0].shape) == shape:
            redirect(graph, reader.outputs[0], _value_channels(graph, features, heads))


def _value_channels(graph: gs.Graph, features: gs.Tensor, heads: int) -> gs.Tensor:
    """The values as a feature map, in a form that a fused convolution reads in place."""
    batch, _, *size = features.shape
    parts = [
        add_node(
            graph,
            "Slice",
            [features, constant([end - VALUE_CHANNELS]), constant([end]), constant([1])],
            [batch, VALUE_CHANNELS, *size],
        )
        for end in range(HEAD_CHANNELS, (heads + 1) * HEAD_CHANNELS, HEAD_CHANNELS)
    ]
    return add_node(graph, "Concat", parts, [batch, heads * VALUE_CHANNELS, *size], axis=1)
