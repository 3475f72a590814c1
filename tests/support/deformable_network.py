"""A small detector of RT-DETR's kind, in the opset and with the names of transformers' exports."""

import numpy as np
import onnx

from fusedet.graph.writer import Writer

WIDTH, HEADS, QUERIES, POINTS = 32, 2, 40, 3


def deformable_detr(roboflow=False, size=96, attends=False, **sampling):
    """With `roboflow` it has RF-DETR's names and stem. `sampling` has GridSample's attributes.

    With `attends`, its queries attend to each other, with the batch on the second axis as PyTorch
    has it.
    """
    w, random = Writer(20), np.random.default_rng(0)

    def linear(x, count, gain=1.0):
        return w.op("MatMul", x, random.normal(0, gain / np.sqrt(WIDTH), (WIDTH, count)))

    def norm(x):
        return w.op("LayerNormalization", x, np.ones(WIDTH), np.zeros(WIDTH))

    images, sides = "input" if roboflow else "pixel_values", (size // 8, size // 16)
    stem = w.conv(images, (3, 16), 3, 8 if roboflow else 4)
    fine = w.conv(stem, (16, WIDTH), 3, 1 if roboflow else 2)
    maps = (w.op("Reshape", e, [1, WIDTH, -1]) for e in (fine, w.conv(fine, (WIDTH, WIDTH), 3, 2)))
    memory = w.op("Transpose", w.op("Concat", *maps, axis=2), perm=[0, 2, 1])
    memory = norm(w.op("Gelu", linear(memory, WIDTH)))
    _, best = w.op("TopK", linear(memory, 1), [QUERIES], axis=1, outputs=2)
    queries = w.op("GatherElements", memory, w.op("Tile", best, [1, 1, WIDTH]), axis=1)

    if attends:
        tokens = w.op("Transpose", queries, perm=[1, 0, 2])
        query, key, value = (
            w.op("Transpose", w.op("Reshape", linear(tokens, 64), [QUERIES, 2, 32]), perm=order)
            for order in ([1, 0, 2], [1, 2, 0], [1, 0, 2])
        )
        shares = w.op("Softmax", w.op("MatMul", w.op("Div", query, np.sqrt(32)), key))
        mixed = w.op("Transpose", w.op("MatMul", shares, value), perm=[1, 0, 2])
        joined = w.op("Reshape", mixed, [1, QUERIES, 64])
        queries = norm(w.op("Add", queries, w.op("MatMul", joined, np.eye(64, WIDTH))))

    def by_head(x, *shape):
        split = w.op("Reshape", x, [1, QUERIES, HEADS, -1])
        return w.op("Reshape", w.op("Transpose", split, perm=[0, 2, 1, 3]), [HEADS, *shape])

    values = w.op("Transpose", linear(memory, WIDTH), perm=[0, 2, 1])
    values = w.op("Reshape", values, [HEADS, WIDTH // HEADS, -1])
    grids = by_head(w.op("Tanh", linear(queries, HEADS * POINTS * 4)), QUERIES, 2 * POINTS, 2)
    levels = zip(
        sides,
        w.split(values, [s * s for s in sides], 2),
        w.split(grids, [POINTS] * 2, 2),
        strict=True,
    )
    samples = [
        w.op(
            "GridSample",
            w.op("Reshape", own, [HEADS, -1, side, side]),
            grid,
            mode="linear",
            **sampling,
        )
        for side, own, grid in levels
    ]
    shares = w.op("Softmax", by_head(linear(queries, HEADS * POINTS * 2), 1, QUERIES, 2 * POINTS))
    summed = w.op(
        "ReduceSum", w.op("Mul", w.op("Concat", *samples, axis=3), shares), [3], keepdims=0
    )
    attended = w.op("Transpose", w.op("Reshape", summed, [1, WIDTH, QUERIES]), perm=[0, 2, 1])
    queries = norm(w.op("Add", queries, linear(attended, WIDTH, 3)))

    made = w.op("Sigmoid", linear(queries, 4, 0.7)), linear(queries, 3)
    names = ("dets", "labels") if roboflow else ("pred_boxes", "logits")
    model = w.model({images: [1, 3, size, size]}, dict.fromkeys(names))
    for source, name in zip(made, names, strict=True):
        model.graph.node.append(onnx.helper.make_node("Identity", [source], [name]))
    return model
