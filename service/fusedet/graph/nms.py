import numpy as np
import onnx_graphsurgeon as gs

from fusedet.contract import MAX_DETECTIONS
from fusedet.graph.editing import add_definition, constant, fresh_name, tidy
from fusedet.graph.network import Network
from fusedet.ops.selection import candidates


def append_nms(network: Network) -> None:
    """Ends the graph in the standard NonMaxSuppression, with requests' parameters as inputs."""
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
