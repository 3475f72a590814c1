"""Which boxes enter NMS, and in which class row: the rules that every recipe shares."""

from fusedet.ops.operator import Definition, floats, ints, reshaped


def candidates(classes: int) -> Definition:
    """From `all_scores` [B,A,C] to `contenders` [B,C,A], which is 0 where a box does not compete.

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
