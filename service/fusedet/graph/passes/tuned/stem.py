import numpy as np
import onnx_graphsurgeon as gs

from fusedet.graph.editing import BATCH, add_custom_node, sole_consumer, tidy
from fusedet.graph.network import Network
from fusedet.graph.passes.tuned.layers import read_conv_layer
from fusedet.ops.fused_conv import CHANNEL_MULTIPLE
from fusedet.ops.pixel_stem import PIXEL_STEM


def fuse_stem(network: Network) -> None:
    """Lets the first layer read 8-bit pixels, so that no float image is ever written."""
    graph, layout = network.graph, network.layout
    first = sole_consumer(graph, graph.inputs[0], "Conv")
    layer = read_conv_layer(graph, first) if first else None
    if not layer or (layer.kernel, layer.stride, layer.groups, layer.silu) != (3, 2, 1, True):
        return
    if layer.result.shape[1] % CHANNEL_MULTIPLE:
        return
    graph.inputs[0].name = "planes"
    pixels = gs.Variable("images", np.dtype(np.int32), [BATCH, layout.height, layout.width])
    add_custom_node(
        graph,
        PIXEL_STEM,
        [pixels, layer.weights, layer.bias],
        [layer.result],
        out_shape=list(layer.result.shape[1:]),
    )
    graph.inputs[0] = pixels
    network.change_layout(pixels="packed")
    tidy(graph)
