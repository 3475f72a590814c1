"""DetectHead's relatives, for heads with a third branch: mask coefficients, keypoints or an angle.

Each level has three inputs: distances, class logits and that branch. With `direct`, an angle or a
keypoint's offset from its anchor is given as it is, as in YOLO26.

ExtrasHead has DetectHead's other inputs and its outputs, and also gives the kept boxes' `extras`.
Those are keypoints if `keypoint_size` is 2 or 3, and otherwise the branch's `width` values.

OrientedHead also takes conf and class_mask. It gives every anchor's centre and size, scores and
angle, and the worker runs NMS. An anchor that fails those filters has a first score of -1, and its
other values are undefined.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

from fusedet.ops.detect_head import DETECT_HEAD, decoding, upright_boxes, with_nms
from fusedet.ops.operator import Definition, Operator, floats, ints, reshaped, slice_of


def _coefficients(level: int, width: int) -> str:
    return reshaped(f"level{level}_extras", f"branch{level}", 0, width, -1)


def _keypoints(level: int, width: int, size: int, direct: int) -> str:
    at = f"level{level}"
    return f"""
    {reshaped(f"{at}_points", f"branch{level}", 0, width // size, size, -1)}
    {slice_of(f"{at}_moves", f"{at}_points", 2, 0, 2)}
    {slice_of(f"{at}_sights", f"{at}_points", 2, 2, size)}
    {slice_of(f"{at}_anchor_map", f"{at}_centres", 1, 0, 2)}
    {reshaped(f"{at}_anchors", f"{at}_anchor_map", 0, 1, 2, -1)}
    {floats(f"{at}_scale", 1 if direct else 2)}
    {floats(f"{at}_shift", 0 if direct else -0.5)}
    {at}_scaled = Mul ({at}_moves, {at}_scale)
    {at}_shifted = Add ({at}_scaled, {at}_shift)
    {at}_point_cells = Add ({at}_shifted, {at}_anchors)
    {at}_places = Mul ({at}_point_cells, {at}_stride)
    {at}_visible = Sigmoid ({at}_sights)
    {at}_keypoints = Concat <axis = 2> ({at}_places, {at}_visible)
    {reshaped(f"{at}_extras", f"{at}_keypoints", 0, width, -1)}
    """


def _oriented_boxes(level: int, direct: int) -> str:
    at = f"level{level}"
    squashed = f"""
    {floats(f"{at}_quarter", 0.25)}
    {floats(f"{at}_pi", math.pi)}
    {at}_share = Sigmoid (branch{level})
    {at}_turn = Sub ({at}_share, {at}_quarter)
    {at}_angle = Mul ({at}_turn, {at}_pi)
    """
    return f"""
    {f"{at}_angle = Identity (branch{level})" if direct else squashed}
    {slice_of(f"{at}_before", f"{at}_sides", 1, 0, 2)}
    {slice_of(f"{at}_after", f"{at}_sides", 1, 2, 4)}
    {slice_of(f"{at}_anchors", f"{at}_centres", 1, 0, 2)}
    {at}_lean = Sub ({at}_after, {at}_before)
    {at}_move = Mul ({at}_lean, one_half)
    {slice_of(f"{at}_along", f"{at}_move", 1, 0, 1)}
    {slice_of(f"{at}_across", f"{at}_move", 1, 1, 2)}
    {at}_back = Neg ({at}_across)
    {at}_square_move = Concat <axis = 1> ({at}_back, {at}_along)
    {at}_cos = Cos ({at}_angle)
    {at}_sin = Sin ({at}_angle)
    {at}_cos_part = Mul ({at}_move, {at}_cos)
    {at}_sin_part = Mul ({at}_square_move, {at}_sin)
    {at}_middle = Sum ({at}_anchors, {at}_cos_part, {at}_sin_part)
    {at}_extent = Add ({at}_before, {at}_after)
    {at}_cells = Concat <axis = 1> ({at}_middle, {at}_extent)
    {at}_pixels = Mul ({at}_cells, {at}_stride)
    {reshaped(f"{at}_boxes", f"{at}_pixels", 0, 4, -1)}
    {reshaped(f"{at}_extras", f"{at}_angle", 0, 1, -1)}
    """


def _decoding(attributes: Mapping[str, Any], finish: Callable[[int], str]) -> Definition:
    decode = decoding(attributes["strides"], attributes["classes"], attributes["bins"], finish)
    levels = range(len(attributes["strides"]))
    body = f"""{decode.body}
    extra_columns = Concat <axis = 2> ({", ".join(f"level{level}_extras" for level in levels)})
    all_extras = Transpose <perm = [0, 2, 1]> (extra_columns)
    """
    inputs = [f"{kind}{level}" for level in levels for kind in ("distances", "logits", "branch")]
    return Definition(inputs, [*decode.outputs, "all_extras"], body)


def extras_decoding(attributes: Mapping[str, Any]) -> Definition:
    """Every anchor's corners, scores and extras."""
    width, size, direct = (attributes[name] for name in ("width", "keypoint_size", "direct"))

    def finish(level: int) -> str:
        extras = _keypoints(level, width, size, direct) if size else _coefficients(level, width)
        return upright_boxes(level) + extras

    return _decoding(attributes, finish)


def oriented_decoding(attributes: Mapping[str, Any]) -> Definition:
    """Every anchor's centre and size, scores and angle."""
    return _decoding(attributes, lambda level: _oriented_boxes(level, attributes["direct"]))


def _define_extras(attributes: Mapping[str, Any]) -> Definition:
    sizes = (attributes[name] for name in ("classes", "slots", "width"))
    return with_nms(extras_decoding(attributes), *sizes)


def _define_oriented(attributes: Mapping[str, Any]) -> Definition:
    decode = oriented_decoding(attributes)
    body = f"""{decode.body}
    {ints("just_one", 1)}
    {floats("failed", -1)}
    {reshaped("image_conf", "conf", 0, 1, 1)}
    {reshaped("mask_column", "class_mask", 0, -1, 1)}
    top_score, top_class = TopK <axis = 2> (all_scores, just_one)
    mask_values = GatherElements <axis = 1> (mask_column, top_class)
    is_wanted = Cast <to = 9> (mask_values)
    is_confident = Greater (top_score, image_conf)
    passes = And (is_confident, is_wanted)
    scores = Where (passes, all_scores, failed)
    """
    inputs = [*decode.inputs, "conf", "class_mask"]
    return Definition(inputs, ["all_boxes", "scores", "all_extras"], body)


EXTRAS_HEAD = Operator(
    "ExtrasHead_TRT",
    "1",
    _define_extras,
    {**DETECT_HEAD.attributes, "width": "int", "keypoint_size": "int", "direct": "int"},
    widens=True,
)
ORIENTED_HEAD = Operator(
    "OrientedHead_TRT",
    "1",
    _define_oriented,
    {"strides": "floats", "classes": "int", "bins": "int", "anchors": "int", "direct": "int"},
    widens=True,
)
