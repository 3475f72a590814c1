"""Marks the anchors of one level whose best class score may pass their image's `conf`."""

from fusedet.ops.operator import Definition, Operator, floats, ints, reshaped

_BODY = f"""
    {ints("one", 1)}
    {floats("margin", 0.000001)}
    {reshaped("image_conf", "conf", 0, 1, 1, 1)}
    best, best_class = TopK <axis = 1> (logits, one)
    score = Sigmoid (best)
    raised = Add (score, margin)
    passes = Greater (raised, image_conf)
    flags = Cast <to = 6> (passes)
    needed = Squeeze (flags, one)
"""

PASSING_ANCHORS = Operator(
    "PassingAnchors_TRT",
    "1",
    lambda _: Definition(["logits", "conf"], ["needed"], _BODY),
    widens=True,
    takes_half=False,
)
