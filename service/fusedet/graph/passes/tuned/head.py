"""Replaces everything after the head's last convolutions with one node."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import onnx_graphsurgeon as gs

from fusedet.graph.editing import BATCH, add_custom_node, add_definition, ancestors, tidy
from fusedet.graph.exporting import evaluate, export_model
from fusedet.graph.network import Network
from fusedet.graph.passes.nms import append_nms
from fusedet.graph.passes.yolo_head import is_feature_convolution
from fusedet.ops.detect_head import DETECT_HEAD, MAX_LEVELS, decoding
from fusedet.ops.operator import Definition, Operator
from fusedet.ops.task_heads import EXTRAS_HEAD, ORIENTED_HEAD, extras_decoding, oriented_decoding
from fusedet.spec.detector_io import DetectorIO
from fusedet.spec.params import MAX_DETECTIONS

_TOLERANCES = 0.01, 1e-5, 1e-3  # of the boxes, the scores and the extras


class _Head(NamedTuple):
    operator: Operator
    maps: list[gs.Tensor]  # each level's distances, logits and any extras
    attributes: dict[str, Any]
    decoding: Definition  # of every anchor


def fuse_head(network: Network) -> None:
    """Fuses decoding, and NMS of upright boxes. A head that decodes differently gets plain NMS."""
    graph = network.graph
    head = next((each for each in _candidates(network) if _decoding_matches(graph, each)), None)
    if head is None:
        append_nms(network)
        return
    if head.operator is ORIENTED_HEAD:
        network.change_layout(selection="rotated")
        outputs, sizes = [], {"anchors": network.layout.candidates}
        parameters = list(map(network.add_parameter_inputs().__getitem__, ("conf", "class_mask")))
    else:
        sizes = {"slots": min(MAX_DETECTIONS, network.layout.candidates)}
        network.change_layout(selection="slots", candidates=sizes["slots"])
        outputs = [gs.Variable("selected_indices", np.dtype(np.int32), ["slots", 3])]
        parameters = list(network.add_parameter_inputs().values())
    decoded, prototypes, specs = graph.outputs[:3], graph.outputs[3:], network.layout.box_outputs()
    for replaced in decoded:
        shape = [BATCH, *specs[replaced.name].shape]
        outputs.append(gs.Variable(replaced.name, np.dtype(np.float32), shape))
        replaced.name += "/replaced"
    inputs = [*head.maps, *parameters]
    add_custom_node(graph, head.operator, inputs, outputs, **sizes, **head.attributes)
    graph.outputs = [*outputs, *prototypes]
    tidy(graph)


def _candidates(network: Network) -> Iterator[_Head]:
    """Yields each way in which the last convolutions might be a head that has an operator."""
    layout, outputs = network.layout, network.graph.outputs
    levels, branches = _last_maps(outputs[:3]), _last_maps(outputs[2:3])
    for height, own in branches.items():
        levels[height] = [each for each in levels[height] if each is not own[0]]
    if not 0 < len(levels) <= MAX_LEVELS or any(len(pair) != 2 for pair in levels.values()):
        return
    heights = sorted(levels, reverse=True)
    widths = ([each.shape[1] for each in branches.get(height, ())] for height in heights)
    if layout.extras and any(each != [layout.extra_width] for each in widths):
        return
    for pairs in product(*((levels[height], levels[height][::-1]) for height in heights)):
        bins, classes = pairs[0][0].shape[1] // 4, layout.classes
        if all((pair[0].shape[1], pair[1].shape[1]) == (4 * bins, classes) for pair in pairs):
            strides = [layout.height / height for height in heights]
            maps = [each for pair in pairs for each in (*pair, *branches.get(pair[0].shape[2], ()))]
            yield from _variants(
                layout, maps, {"strides": strides, "classes": classes, "bins": bins}
            )


def _last_maps(outputs: Sequence[gs.Tensor]) -> dict[int, list[gs.Tensor]]:
    """The results of the last convolutions before these outputs, by their height."""
    levels: dict[int, list[gs.Tensor]] = {}
    for node in filter(is_feature_convolution, ancestors(outputs, stop=is_feature_convolution)):
        levels.setdefault(node.outputs[0].shape[2], []).append(node.outputs[0])
    return levels


def _variants(layout: DetectorIO, maps: list[gs.Tensor], common: dict[str, Any]) -> Iterator[_Head]:
    if not (extras := layout.extras):
        yield _Head(DETECT_HEAD, maps, common, decoding(**common))
        return
    for direct in 0, 1:
        attributes = {**common, "direct": direct}
        if extras.kind == "angle":
            yield _Head(ORIENTED_HEAD, maps, attributes, oriented_decoding(attributes))
        else:
            attributes |= {"width": extras.width, "keypoint_size": extras.keypoint_size}
            yield _Head(EXTRAS_HEAD, maps, attributes, extras_decoding(attributes))


def _decoding_matches(graph: gs.Graph, head: _Head) -> bool:
    """Whether the graph decodes as the operator does. Exports vary, so this compares results."""
    tail, count = graph.copy(), len(head.decoding.outputs)
    tensors = tail.tensors()
    tail.inputs = [tensors[each.name] for each in head.maps]
    for tensor in tail.inputs:
        tensor.inputs.clear()
        tensor.dtype = np.dtype(np.float32)
    inputs = dict(zip(head.decoding.inputs, tail.inputs, strict=True))
    tail.outputs = [*tail.outputs[:count], *add_definition(tail, head.decoding, inputs)]
    tidy(tail)
    random = np.random.default_rng(0)
    feeds = {m.name: random.normal(0, 2, (1, *m.shape[1:])).astype("f4") for m in head.maps}
    results = evaluate(export_model(tail), feeds)
    return all(
        theirs.shape == ours.shape and np.allclose(theirs, ours, atol=tolerance)
        for theirs, ours, tolerance in zip(results, results[count:], _TOLERANCES, strict=False)
    )
