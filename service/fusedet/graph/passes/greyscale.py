"""Lets a model that was trained on greyscale take the RGB images that every model is given."""

import numpy as np
import onnx_graphsurgeon as gs

from fusedet.graph.editing import (
    add_node,
    constant,
    fresh_name,
    sole_consumer,
    tidy,
    values_of,
)

_LUMA = np.array([0.299, 0.587, 0.114]).reshape(1, 3, 1, 1)  # as in OpenCV and Pillow


def accept_rgb(graph: gs.Graph) -> None:
    """Changes the one-channel input of a frozen graph to RGB."""
    (grey,) = graph.inputs
    name, (batch, _, height, width) = grey.name, grey.shape
    first = sole_consumer(graph, grey, "Conv")
    if first and (weights := values_of(first.inputs[1])) is not None:
        first.inputs[1] = constant(weights * _LUMA, np.float32)
        grey.shape = [batch, 3, height, width]
    else:
        grey.name = fresh_name("grey")
        graph.inputs = [gs.Variable(name, grey.dtype, [batch, 3, height, width])]
        mixed = add_node(graph, "Conv", [graph.inputs[0], constant(_LUMA, np.float32)])
        mixed.inputs[0].outputs = [grey]
    tidy(graph)
