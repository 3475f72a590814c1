"""Defines which boxes enter NMS, or are kept without NMS. Every recipe shares these rules."""

from fusedet.ops.operator import Definition, floats, ints, reshaped
from fusedet.spec.options import MAX_BATCH


def candidates(classes: int) -> Definition:
    """Turns `all_scores` [B,A,C] into `contenders` [B,C,A], which is 0 for boxes that skip NMS.

    Only a box's best class competes, and only if it passes its image's `conf` and `class_mask`.
    An agnostic image's boxes all compete in row 0. `floor` is a threshold that all contenders pass.
    """
    body = (
        ints("just_one", 1)
        + floats("one", 1)
        + floats("above_zero", 1e-30)
        + floats("class_numbers", *range(classes))
        + reshaped("class_rows", "class_numbers", 1, classes, 1)
        + "top_score, top_class = TopK <axis = 2> (all_scores, just_one)\n"
        + reshaped("best_score", "top_score", 0, 1, -1)
        + reshaped("best_class", "top_class", 0, 1, -1)
        + "mask_values = Cast <to = 1> (class_mask)\n"
        + "agnostic_values = Cast <to = 1> (agnostic)\n"
        + reshaped("image_mask", "mask_values", 0, 1, classes)
        + reshaped("image_conf", "conf", 0, 1, 1)
        + reshaped("image_agnostic", "agnostic_values", 0, 1, 1)
        + """
        wanted = GatherElements <axis = 2> (image_mask, best_class)
        is_confident = Greater (best_score, image_conf)
        confident = Cast <to = 1> (is_confident)
        passes = Mul (confident, wanted)
        kept_score = Mul (best_score, passes)
        by_class = Sub (one, image_agnostic)
        class_value = Cast <to = 1> (best_class)
        own_row = Mul (class_value, by_class)
        is_own_row = Equal (own_row, class_rows)
        in_own_row = Cast <to = 1> (is_own_row)
        contenders = Mul (in_own_row, kept_score)
        lowest_conf = ReduceMin (conf)
        floor = Max (lowest_conf, above_zero)
        """
    )
    return Definition(
        ["all_scores", "conf", "agnostic", "class_mask"], ["contenders", "floor"], body
    )


def best_rows(classes: int, rows: int, extras: int = 0) -> Definition:
    """Selects the `rows` best pairs of box and class, and drops those that fail a filter.

    The filters are `conf` and `class_mask`. A box may appear with several classes, unless its image
    is agnostic. The outputs have a fixed number of slots for each image. `extras` is the width of
    `all_extras`, if the model has them.
    """
    body = (
        ints("row_count", rows)
        + ints("class_count", classes)
        + ints("first", 0)
        + ints("just_one", 1)
        + ints("corner_count", 1, 1, 4)
        + ints("score_count", 1, 1, classes)
        + floats("zero", 0)
        + floats("unused", -1)
        + floats("class_numbers", *range(classes))
        + floats("image_numbers", *range(MAX_BATCH))
        + reshaped("image_conf", "conf", 0, 1)
        + "agnostic_values = Cast <to = 1> (agnostic)\n"
        + reshaped("image_agnostic", "agnostic_values", 0, 1, 1)
        # The best pairs are all among the boxes with the best single scores.
        + """
        top_score, top_class = TopK <axis = 2> (all_scores, just_one)
        """
        + reshaped("anchor_scores", "top_score", 0, -1)
        + "lead_scores, lead_anchors = TopK <axis = 1> (anchor_scores, row_count)\n"
        + reshaped("lead_column", "lead_anchors", 0, rows, 1)
        + reshaped("lead_best", "lead_scores", 0, rows, 1)
        + """
        lead_index = Tile (lead_column, score_count)
        lead_rows = GatherElements <axis = 1> (all_scores, lead_index)
        least = Mul (lead_best, image_agnostic)
        is_outdone = Less (lead_rows, least)
        open_rows = Where (is_outdone, zero, lead_rows)
        """
        + reshaped("pair_scores", "open_rows", 0, -1)
        + """
        best_scores, best_pairs = TopK <axis = 1> (pair_scores, row_count)
        best_leads = Div (best_pairs, class_count)
        lead_starts = Mul (best_leads, class_count)
        best_classes = Sub (best_pairs, lead_starts)
        best_anchors = GatherElements <axis = 1> (lead_anchors, best_leads)
        mask_values = Cast <to = 1> (class_mask)
        wanted = GatherElements <axis = 1> (mask_values, best_classes)
        wanted_scores = Mul (best_scores, wanted)
        slot_scores, slot_order = TopK <axis = 1> (wanted_scores, row_count)
        is_kept = Greater (slot_scores, image_conf)
        kept_values = Cast <to = 1> (is_kept)
        order_values = Cast <to = 1> (slot_order)
        class_values = Cast <to = 1> (best_classes)
        slot_classes = GatherElements <axis = 1> (class_values, slot_order)
        batch = Shape (conf)
        images = Slice (image_numbers, first, batch)
        """
        + reshaped("image_column", "images", 0, 1, 1)
        + reshaped("anchor_column", "best_anchors", 0, rows, 1)
        + reshaped("class_column", "class_values", 0, rows, 1)
        + reshaped("score_column", "best_scores", 0, rows, 1)
        + reshaped("kept_column", "kept_values", 0, rows, 1)
        + reshaped("row_column", "slot_classes", 0, rows, 1)
        + reshaped("box_column", "order_values", 0, rows, 1)
        + """
        corner_index = Tile (anchor_column, corner_count)
        boxes = GatherElements <axis = 1> (all_boxes, corner_index)
        is_own_class = Equal (class_column, class_numbers)
        scores = Where (is_own_class, score_column, zero)
        owner_column = Mul (kept_column, image_column)
        triples = Concat <axis = 2> (owner_column, row_column, box_column)
        is_used = Greater (kept_column, zero)
        slots = Where (is_used, triples, unused)
        """
        + reshaped("slot_rows", "slots", -1, 3)
        + "selected_indices = Cast <to = 6> (slot_rows)"
    )
    inputs = ["all_boxes", "all_scores", "conf", "agnostic", "class_mask"]
    outputs = ["selected_indices", "boxes", "scores"]
    if not extras:
        return Definition(inputs, outputs, body)
    body += f"""
        {ints("extra_count", 1, 1, extras)}
        extra_index = Tile (anchor_column, extra_count)
        extras = GatherElements <axis = 1> (all_extras, extra_index)
        """
    return Definition([*inputs, "all_extras"], [*outputs, "extras"], body)
