"""Appends box selection to a detector, with the request parameters as graph inputs."""

import numpy as np
import onnx_graphsurgeon as gs

from fusedet.graph.editing import BATCH, add_definition, constant, fresh_name, tidy
from fusedet.graph.network import Network
from fusedet.ops.selection import best_rows, candidates
from fusedet.spec.params import MAX_DETECTIONS


def append_nms(network: Network) -> None:
    """ONNX has no NMS for oriented boxes, so the worker selects those."""
    graph, extras = network.graph, network.layout.extras
    if extras and extras.kind == "angle":
        network.change_layout(selection="rotated")
        network.add_parameter_inputs()
        return
    boxes, scores = graph.outputs[:2]
    parameters = network.add_parameter_inputs()
    contenders, floor = add_definition(
        graph, candidates(network.layout.classes), {"all_scores": scores, **parameters}
    )
    selected = gs.Variable("selected_indices", np.dtype(np.int64), ["selected", 3])
    inputs = [boxes, contenders, constant([MAX_DETECTIONS]), parameters["iou"], floor]
    graph.nodes.append(gs.Node("NonMaxSuppression", fresh_name("nms"), {}, inputs, [selected]))
    graph.outputs = [selected, *graph.outputs]
    tidy(graph)


def append_ranking(network: Network) -> None:
    """Appends top-k selection to an NMS-free model, which needs no suppression."""
    graph, classes = network.graph, network.layout.classes
    assert network.rows
    rows = min(network.rows, MAX_DETECTIONS)
    network.change_layout(selection="slots", candidates=rows, suppresses=False)
    width = network.layout.extra_width
    names = "all_boxes", "all_scores", "all_extras"
    inputs, prototypes = dict(zip(names, graph.outputs, strict=False)), graph.outputs[3:]
    for replaced in inputs.values():
        replaced.name += "/replaced"
    inputs |= network.add_parameter_inputs()
    definition = best_rows(classes, rows, width)
    outputs = add_definition(graph, definition, inputs)
    graph.outputs = [*outputs, *prototypes]
    shapes = ["slots", 3], [BATCH, rows, 4], [BATCH, rows, classes], [BATCH, rows, width]
    for output, name, shape in zip(outputs, definition.outputs, shapes, strict=False):
        output.name, output.shape = name, shape
        output.dtype = np.dtype(np.int32 if name == "selected_indices" else np.float32)
    tidy(graph)
