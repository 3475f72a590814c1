"""Traces a feature map back through Concat, Split, Slice and Resize to the memory it comes from."""

from dataclasses import dataclass, replace

import onnx_graphsurgeon as gs

from fusedet.graph.editing import axis_of, producer, values_of


@dataclass(frozen=True)
class ChannelRange:
    tensor: gs.Tensor
    start: int
    count: int
    upsampled: bool = False


def whole(tensor: gs.Tensor) -> list[ChannelRange]:
    return [ChannelRange(tensor, 0, tensor.shape[1])]


def trace_ranges(tensor: gs.Tensor, through_upsampling: bool) -> list[ChannelRange]:
    """The channel ranges of earlier tensors that, when concatenated, equal `tensor`."""
    node = producer(tensor, "Concat", "Split", "Slice", "Resize")
    if node is None or any(values_of(each) is not None for each in _data_inputs(node)):
        return whole(tensor)
    if node.op == "Concat" and axis_of(node) == 1:
        return _merge_adjacent(
            [r for part in node.inputs for r in trace_ranges(part, through_upsampling)]
        )
    if node.op == "Resize" and through_upsampling and _is_nearest_2x(node):
        return [replace(r, upsampled=True) for r in trace_ranges(node.inputs[0], False)]
    start = _first_channel(node, tensor)
    if start is None:
        return whole(tensor)
    return _cut(trace_ranges(node.inputs[0], through_upsampling), start, tensor.shape[1])


def _data_inputs(node: gs.Node) -> list[gs.Tensor]:
    return list(node.inputs if node.op == "Concat" else node.inputs[:1])


def _is_nearest_2x(resize: gs.Node) -> bool:
    batch, channels, height, width = resize.inputs[0].shape
    return (
        list(resize.outputs[0].shape) == [batch, channels, 2 * height, 2 * width]
        and resize.attrs.get("mode", "nearest") == "nearest"
        and resize.attrs.get("coordinate_transformation_mode") == "asymmetric"
        and resize.attrs.get("nearest_mode") == "floor"
    )


def _first_channel(node: gs.Node, output: gs.Tensor) -> int | None:
    if node.op == "Split" and axis_of(node) == 1:
        position = next(index for index, each in enumerate(node.outputs) if each is output)
        return int(sum(each.shape[1] for each in node.outputs[:position]))
    if node.op == "Slice" and len(node.inputs) > 3:
        starts, _, axes, *steps = (each.values.tolist() for each in node.inputs[1:])
        if axes == [1] and steps in ([], [[1]]) and starts[0] >= 0:
            return int(starts[0])
    return None


def _cut(ranges: list[ChannelRange], start: int, count: int) -> list[ChannelRange]:
    kept = []
    for each in ranges:
        first, last = max(start, 0), min(start + count, each.count)
        if first < last:
            kept.append(replace(each, start=each.start + first, count=last - first))
        start -= each.count
    return kept


def _merge_adjacent(ranges: list[ChannelRange]) -> list[ChannelRange]:
    joined = ranges[:1]
    for each in ranges[1:]:
        last = joined[-1]
        follows = each.start == last.start + last.count and each.upsampled == last.upsampled
        if each.tensor is last.tensor and follows:
            joined[-1] = replace(last, count=last.count + each.count)
        else:
            joined.append(each)
    return joined
