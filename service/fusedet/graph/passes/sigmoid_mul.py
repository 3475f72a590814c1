import onnx_graphsurgeon as gs

from fusedet.graph.editing import add_custom_node, nodes_of, other_input, sole_consumer, tidy
from fusedet.ops.elementwise import SIGMOID_MUL


def fuse_sigmoid_mul(graph: gs.Graph) -> None:
    """Sigmoid(a) * b becomes one node, unless the Sigmoid is shared or the Mul broadcasts."""
    for sigmoid in nodes_of(graph, "Sigmoid"):
        (a,), (gate,) = sigmoid.inputs, sigmoid.outputs
        product = sole_consumer(graph, gate, "Mul")
        if product is None or not product.outputs:
            continue
        b = other_input(product, gate)
        if b is not gate and a.shape is not None and list(a.shape) == list(b.shape or ()):
            add_custom_node(graph, SIGMOID_MUL, [a, b], list(product.outputs))
    tidy(graph)
