"""Appends box selection to a detector, with the request parameters as graph inputs."""

import numpy as np
import onnx_graphsurgeon as gs

from fusedet.graph.editing import BATCH, add_definition, constant, fresh_name, tidy
from fusedet.graph.network import Network
from fusedet.ops.selection import best_rows, candidates
from fusedet.spec.detector_io import OUTPUTS
from fusedet.spec.params import MAX_DETECTIONS


def append_nms(network: Network) -> None:
    graph = network.graph
    boxes, scores = graph.outputs
    parameters = network.add_parameter_inputs()
    contenders, floor = add_definition(
        graph, candidates(network.layout.classes), {"all_scores": scores, **parameters}
    )
    selected = gs.Variable("selected_indices", np.dtype(np.int64), ["selected", 3])
    inputs = [boxes, contenders, constant([MAX_DETECTIONS]), parameters["iou"], floor]
    graph.nodes.append(gs.Node("NonMaxSuppression", fresh_name("nms"), {}, inputs, [selected]))
    graph.outputs = [selected, boxes, scores]
    tidy(graph)


def append_ranking(network: Network) -> None:
    """Appends top-k selection to an NMS-free model, which needs no suppression."""
    graph, classes = network.graph, network.layout.classes
    assert network.rows
    rows = min(network.rows, MAX_DETECTIONS)
    network.change_layout(selection="slots", candidates=rows, suppresses=False)
    inputs = dict(zip(("all_boxes", "all_scores"), graph.outputs, strict=True))
    for replaced in graph.outputs:
        replaced.name += "/replaced"
    inputs |= network.add_parameter_inputs()
    graph.outputs = add_definition(graph, best_rows(classes, rows), inputs)
    shapes = ["slots", 3], [BATCH, rows, 4], [BATCH, rows, classes]
    for output, name, shape in zip(graph.outputs, OUTPUTS, shapes, strict=True):
        output.name, output.shape = name, shape
        output.dtype = np.dtype(np.int32 if name == "selected_indices" else np.float32)
    tidy(graph)
