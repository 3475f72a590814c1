"""Replaces everything after the head's last convolutions with one DetectHead node."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

from fusedet.graph.editing import BATCH, add_custom_node, add_definition, ancestors, tidy
from fusedet.graph.exporting import evaluate, export_model
from fusedet.graph.network import Network
from fusedet.graph.passes.nms import append_nms
from fusedet.graph.passes.yolo_head import is_feature_convolution
from fusedet.ops.detect_head import DETECT_HEAD, MAX_LEVELS, decoding
from fusedet.spec.params import MAX_DETECTIONS


def fuse_head(network: Network) -> None:
    """Fuses decoding and NMS. A head that decodes differently or has extras gets plain NMS."""
    graph, classes = network.graph, network.layout.classes
    pairings = () if network.layout.extras else _candidate_pairings(network)
    found = next((each for each in pairings if _decoding_matches(graph, *each)), None)
    if found is None:
        append_nms(network)
        return
    maps, attributes = found
    slots = min(MAX_DETECTIONS, network.layout.candidates)
    network.change_layout(selection="slots", candidates=slots)
    outputs = [
        gs.Variable("selected_indices", np.dtype(np.int32), ["slots", 3]),
        gs.Variable("boxes", np.dtype(np.float32), [BATCH, slots, 4]),
        gs.Variable("scores", np.dtype(np.float32), [BATCH, slots, classes]),
    ]
    for replaced in graph.outputs:
        replaced.name += "/replaced"
    inputs = [*maps, *network.add_parameter_inputs().values()]
    add_custom_node(graph, DETECT_HEAD, inputs, outputs, slots=slots, **attributes)
    graph.outputs = outputs
    tidy(graph)


def _candidate_pairings(network: Network) -> Iterator[tuple[list[gs.Tensor], dict[str, Any]]]:
    """Yields each possible pairing of the last convolutions as (distances, logits) per level."""
    levels: dict[int, list[gs.Tensor]] = {}
    for node in ancestors(network.graph.outputs, stop=is_feature_convolution):
        if is_feature_convolution(node):
            levels.setdefault(node.outputs[0].shape[2], []).append(node.outputs[0])
    if not 0 < len(levels) <= MAX_LEVELS or any(len(pair) != 2 for pair in levels.values()):
        return
    heights = sorted(levels, reverse=True)
    classes = network.layout.classes
    for pairs in product(*((levels[height], levels[height][::-1]) for height in heights)):
        bins = pairs[0][0].shape[1] // 4
        if all((pair[0].shape[1], pair[1].shape[1]) == (4 * bins, classes) for pair in pairs):
            strides = [network.layout.height / height for height in heights]
            maps = [tensor for pair in pairs for tensor in pair]
            yield maps, {"strides": strides, "classes": classes, "bins": bins}


def _decoding_matches(graph: gs.Graph, maps: list[gs.Tensor], attributes: dict[str, Any]) -> bool:
    """Whether the graph decodes as DetectHead does. Exports vary, so this compares results."""
    tail = graph.copy()
    tensors = tail.tensors()
    tail.inputs = [tensors[each.name] for each in maps]
    for tensor in tail.inputs:
        tensor.inputs.clear()
        tensor.dtype = np.dtype(np.float32)
    definition = decoding(**attributes)
    inputs = dict(zip(definition.inputs, tail.inputs, strict=True))
    tail.outputs += add_definition(tail, definition, inputs)
    tidy(tail)
    random = np.random.default_rng(0)
    feeds = {each.name: random.normal(0, 2, (1, *each.shape[1:])).astype("f4") for each in maps}
    boxes, scores, our_boxes, our_scores = evaluate(export_model(tail), feeds)
    return (
        boxes.shape == our_boxes.shape
        and np.allclose(boxes, our_boxes, atol=0.01)
        and np.allclose(scores, our_scores, atol=1e-5)
    )
