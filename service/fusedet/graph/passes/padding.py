"""Simplifies the padding nodes of exports. The `shapes` module folds computed pads to constants."""

import json
import re

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from fusedet.core.errors import ModelError
from fusedet.graph.editing import fresh_name, nodes_of, producer, tidy, values_of

_FOUR_NUMBERS = re.compile(r"[(\[]\s*(-?\d+)" + r"\s*,\s*(-?\d+)" * 3 + r"\s*[)\]]")


def lower_padding_plugins(model: onnx.ModelProto) -> None:
    """`Plugin` nodes named Mpadding, which need a patched parser, become standard Pads."""
    for node in model.graph.node:
        if node.op_type != "Plugin":
            continue
        attributes = {each.name: each.s for each in node.attribute}
        if attributes.get("name") != b"Mpadding":
            continue
        left, right, top, bottom = _read_padding(attributes.get("info", b""))
        pads = np.array([0, 0, top, left, 0, 0, bottom, right], np.int64)
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(pads, name := fresh_name("pads"))
        )
        node.CopyFrom(onnx.helper.make_node("Pad", [node.input[0], name], node.output, node.name))


def _read_padding(info: bytes) -> list[int]:
    try:
        found = _FOUR_NUMBERS.fullmatch(str(json.loads(info)["padding"]).strip())
    except (ValueError, KeyError, TypeError):
        found = None
    if not found:
        raise ModelError(
            f"An Mpadding node has the info {info.decode(errors='replace')!r}. It must be like "
            '{"padding": "(1, 2, 1, 2)"}: left, right, top and bottom.'
        )
    return [int(number) for number in found.groups()]


def merge_zero_pads(graph: gs.Graph) -> None:
    """Merges Pad nodes into the convolutions that follow them, where the result is identical."""
    for conv in nodes_of(graph, "Conv"):
        if conv.attrs.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
            continue
        while (pad := producer(conv.inputs[0], "Pad")) and (added := _spatial_zeros(pad)):
            own = conv.attrs.get("pads", [0] * len(added))
            conv.attrs["pads"] = [int(a + b) for a, b in zip(own, added, strict=True)]
            conv.attrs.pop("auto_pad", None)
            conv.inputs[0] = pad.inputs[0]
    tidy(graph)


def _spatial_zeros(pad: gs.Node) -> list[int] | None:
    """The pads in a convolution's order, if the node only adds zeros around the image."""
    pads, fill, axes = [*(each if each.name else None for each in pad.inputs[1:]), None, None][:3]
    amounts, value = values_of(pads), np.zeros(1) if fill is None else values_of(fill)
    if pad.attrs.get("mode", "constant") != "constant" or axes is not None:
        return None
    if amounts is None or value is None or value.any() or (amounts < 0).any():
        return None
    if amounts.size < 6:
        return None
    ends = amounts.reshape(2, -1)
    return None if ends[:, :2].any() else ends[:, 2:].ravel().tolist()
