"""Turns a YOLO head's raw convolutions into final detections, with parameters for each image.

Inputs: distances and class logits for each level; then conf, iou, max_det, agnostic, class_mask.
Attributes: strides (one per level), classes, bins (1 without DFL), slots (output rows per image).
"""

from collections.abc import Callable, Mapping
from typing import Any

from fusedet.ops.operator import Definition, Operator, floats, ints, reshaped, slice_of
from fusedet.ops.selection import candidates

MAX_LEVELS = 5


def _read_level(level: int, stride: float, classes: int, bins: int) -> str:
    """Gives a level's logits, and its sides and anchors' centres as [B,4,H,W], in cells."""
    at = f"level{level}"
    body = floats(f"{at}_stride", stride) + reshaped(
        f"{at}_logits", f"logits{level}", 0, classes, -1
    )
    if bins == 1:
        body += f"{at}_sides = Identity (distances{level})\n"
    else:
        body += f"{at}_shape = Shape (distances{level})\n"
        body += slice_of(f"{at}_size", f"{at}_shape", 0, 2, 4)
        body += reshaped(f"{at}_bins", f"distances{level}", 0, 4, bins, -1)
        body += f"""
        {at}_shares = Softmax <axis = 2> ({at}_bins)
        {at}_means = MatMul (bin_numbers, {at}_shares)
        {at}_sides_shape = Concat <axis = 0> (four_sides, {at}_size)
        {at}_sides = Reshape ({at}_means, {at}_sides_shape)
        """
    body += slice_of(f"{at}_plane", f"{at}_sides", 1, 0, 1)
    return f"""{body}
    {at}_plane_shape = Shape ({at}_plane)
    {at}_ones = Expand (unit, {at}_plane_shape)
    {at}_x = CumSum ({at}_ones, x_axis)
    {at}_y = CumSum ({at}_ones, y_axis)
    {at}_counts = Concat <axis = 1> ({at}_x, {at}_y, {at}_x, {at}_y)
    {at}_centres = Sub ({at}_counts, one_half)
    """


def upright_boxes(level: int) -> str:
    at = f"level{level}"
    return f"""
    {at}_offsets = Mul ({at}_sides, directions)
    {at}_cells = Add ({at}_centres, {at}_offsets)
    {at}_corners = Mul ({at}_cells, {at}_stride)
    {reshaped(f"{at}_boxes", f"{at}_corners", 0, 4, -1)}
    """


def decoding(
    strides: list[float], classes: int, bins: int, finish: Callable[[int], str] = upright_boxes
) -> Definition:
    """The first half of the operator: boxes [B,A,4] and scores [B,A,C] of every anchor.

    `finish` gives the lines that make a level's boxes.
    """
    levels = range(len(strides))
    body = (
        floats("unit", 1)
        + floats("one_half", 0.5)
        + floats("bin_numbers", *range(bins))
        + floats("signs", -1, -1, 1, 1)
        + reshaped("directions", "signs", 4, 1, 1)
        + ints("four_sides", 0, 4)
        + "x_axis = Constant <value = int64 {3}> ()\ny_axis = Constant <value = int64 {2}> ()\n"
        + "".join(_read_level(at, strides[at], classes, bins) + finish(at) for at in levels)
        + f"""
        box_columns = Concat <axis = 2> ({", ".join(f"level{level}_boxes" for level in levels)})
        logit_columns = Concat <axis = 2> ({", ".join(f"level{level}_logits" for level in levels)})
        score_columns = Sigmoid (logit_columns)
        all_boxes = Transpose <perm = [0, 2, 1]> (box_columns)
        all_scores = Transpose <perm = [0, 2, 1]> (score_columns)
        """
    )
    inputs = [f"{kind}{level}" for level in levels for kind in ("distances", "logits")]
    return Definition(inputs, ["all_boxes", "all_scores"], body)


# NonMaxSuppression takes one IoU per call, so a Loop runs it per image. Anchor order breaks ties.
_ONE_IMAGE = """
    position = Unsqueeze (image, axis0)
    own_boxes = Gather (all_boxes, position)
    own_contenders = Gather (contenders, position)
    own_iou = Gather (iou, position)
    own_limit = Gather (limits, position)
    nms_picks = NonMaxSuppression (own_boxes, own_contenders, own_limit, own_iou, floor)
    pick_anchors = Gather <axis = 1> (nms_picks, anchor_column)
    pick_count = Shape (pick_anchors)
    rising_anchors, anchor_order = TopK <largest = 0> (pick_anchors, pick_count)
    picks = Gather (nms_picks, anchor_order)
    pick_scores = GatherND (own_contenders, picks)
    kept_count = Min (pick_count, own_limit)
    padded_scores = Concat <axis = 0> (pick_scores, no_scores)
    sorted_scores, order = TopK (padded_scores, slot_count)
    padded_picks = Concat <axis = 0> (picks, no_picks)
    sorted_picks = Gather (padded_picks, order)
    anchors = Gather <axis = 1> (sorted_picks, anchor_column)
    rows = Gather <axis = 1> (sorted_picks, axis1)
    owners = Expand (position, column_shape)
    triples = Concat <axis = 1> (owners, rows, slot_numbers)
    used = Less (slot_numbers, kept_count)
    own_selected = Where (used, triples, unused)
    image_boxes = Gather (all_boxes, image)
    image_scores = Gather (all_scores, image)
    slot_boxes = Gather (image_boxes, anchors)
    slot_scores = Gather (image_scores, anchors)
    go_on = Identity (going)
"""


_ITS_EXTRAS = """
    image_extras = Gather (all_extras, image)
    slot_extras = Gather (image_extras, anchors)
"""


def with_nms(decode: Definition, classes: int, slots: int, extra_width: int = 0) -> Definition:
    """Appends the second half. With an `extra_width`, `decode` must give `all_extras` too."""
    widths = {"boxes": 4, "scores": classes} | ({"extras": extra_width} if extra_width else {})
    scanned = ", ".join(f"float[{slots}, {width}] slot_{name}" for name, width in widths.items())
    body = (
        decode.body
        + candidates(classes).body
        + ints("axis0", 0)
        + ints("axis1", 1)
        + ints("unused", -1)
        + ints("slot_count", slots)
        + ints("column_shape", slots, 1)
        + ints("picks_shape", slots, 3)
        + ints("slot_range", *range(slots))
        + f"""
        anchor_column = Constant <value = int64 {{2}}> ()
        slot_numbers = Reshape (slot_range, column_shape)
        no_scores = ConstantOfShape (slot_count)
        no_picks = Expand (axis0, picks_shape)
        limits = Cast <to = 7> (max_det)
        batch = Size (conf)
        per_image, {", ".join(widths)} = Loop (batch, "") <body = one_image
            (int64 image, bool going) => (bool go_on, int64[{slots}, 3] own_selected, {scanned})
            {{ {_ONE_IMAGE} {_ITS_EXTRAS if extra_width else ""} }}>
        """
        + reshaped("wide_indices", "per_image", -1, 3)
        + "selected_indices = Cast <to = 6> (wide_indices)"
    )
    inputs = [*decode.inputs, "conf", "iou", "max_det", "agnostic", "class_mask"]
    return Definition(inputs, ["selected_indices", *widths], body)


def _define(attributes: Mapping[str, Any]) -> Definition:
    classes = attributes["classes"]
    decode = decoding(attributes["strides"], classes, attributes["bins"])
    return with_nms(decode, classes, attributes["slots"])


DETECT_HEAD = Operator(
    "DetectHead_TRT",
    "1",
    _define,
    {"strides": "floats", "classes": "int", "bins": "int", "slots": "int"},
    widens=True,
)
