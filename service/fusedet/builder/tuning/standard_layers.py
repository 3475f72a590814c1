"""Writes a FusedConv as standard nodes again, so that TensorRT's own kernels run it."""

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from fusedet.builder.tuning.chains import Layer
from fusedet.graph.editing import BATCH, add_custom_node, add_node, constant, fresh_name, tidy
from fusedet.graph.exporting import export_plain
from fusedet.ops.elementwise import SIGMOID_MUL

_NEAREST = {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}


def add_standard_nodes(graph: gs.Graph, layer: Layer) -> None:
    """Makes them the producer of the layer's output."""
    given, parts = layer.attributes, list[gs.Tensor]()
    for index, start, count, upsampled in np.reshape(given["sources"], (-1, 4)):
        part = _channels(graph, layer.inputs[index], start, count)
        if upsampled:
            inputs = [part, gs.Variable.empty(), constant([1, 1, 2, 2], np.float32)]
            part = add_node(graph, "Resize", inputs, None, mode="nearest", **_NEAREST)
        parts.append(part)
    joined = add_node(graph, "Concat", parts, axis=1) if len(parts) > 1 else parts[0]
    stored = [constant(each, layer.weights.dtype.type) for each in (layer.weights, layer.bias)]
    (index, start), channels = given["residual"], given["out_shape"][0]
    result = add_node(
        graph,
        "Conv",
        [joined, *stored],
        kernel_shape=[given["kernel"]] * 2,
        pads=[given["kernel"] // 2] * 4,
        strides=[given["stride"]] * 2,
        group=channels if given["depthwise"] else 1,
    )
    if given["silu"]:
        summed, result = result, gs.Variable(fresh_name("silu"))
        add_custom_node(graph, SIGMOID_MUL, [summed, summed], [result])
    if index >= 0:
        skip = _channels(graph, layer.inputs[index], start, channels)
        result = add_node(graph, "Add", [result, skip])
    layer.output.inputs.clear()
    result.inputs[0].outputs = [layer.output]


def as_fp16_model(layer: Layer) -> onnx.ModelProto:
    """The standard nodes alone, for `build_plan`."""
    *inputs, output = (
        gs.Variable(f"tensor{at}", np.dtype(np.float16), [BATCH, *each.shape[1:]])
        for at, each in enumerate((*layer.inputs, layer.output))
    )
    graph, weights = gs.Graph([], inputs, [output], opset=17), layer.weights.astype(np.float16)
    add_standard_nodes(graph, layer._replace(inputs=inputs, output=output, weights=weights))
    tidy(graph)
    return export_plain(graph)


def _channels(graph: gs.Graph, tensor: gs.Tensor, start: int, count: int) -> gs.Tensor:
    if count == tensor.shape[1]:
        return tensor
    bounds = [constant([each]) for each in (start, start + count, 1)]
    return add_node(graph, "Slice", [tensor, *bounds])
