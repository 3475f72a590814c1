"""A small detector with random weights and each of YOLO11's structures, for checking a machine."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from fusedet.graph.writer import Writer
from fusedet.ops.pixel_attention import HEAD_CHANNELS, KEY_CHANNELS, VALUE_CHANNELS


def save_sample(folder: Path) -> Path:
    writer, shape = Writer(), (1, 3, 96, 96)
    output = writer.op("Concat", *write_detector(writer, shape), axis=1)
    onnx.save(writer.model({"images": shape}, {output: None}), path := folder / "sample.onnx")
    return path


def save_tensor_sample(folder: Path) -> Path:
    writer = Writer()
    output = writer.op("Reciprocal", "x")
    onnx.save(writer.model({"x": (2, 10)}, {output: (2, 10)}), path := folder / "sample.onnx")
    return path


def write_detector(
    w: Writer, shape: Sequence[int], classes: int = 3, bins: int = 16, width: int = 16
) -> tuple[str, str]:
    """Adds a detector from `images` to boxes [B,4,A], as centres and sizes, and scores [B,C,A]."""
    batch, rows, centres, strides = shape[0], [], [], []
    for stride, x in _features(w, shape, width).items():
        distances = w.conv(x, (width, 4 * bins), linear_bias=2)
        logits = w.conv(
            w.conv(x, (width, width), 3, groups=width), (width, classes), linear_bias=-1
        )
        joined = w.op("Concat", distances, logits, axis=1)
        rows.append(w.op("Reshape", joined, [batch, 4 * bins + classes, -1]))
        cells = np.indices((shape[2] // stride, shape[3] // stride)).reshape(2, -1)
        centres.append(cells[::-1] + 0.5)
        strides += [float(stride)] * cells.shape[1]
    distances, logits = w.split(w.op("Concat", *rows, axis=2), [4 * bins, classes])
    if bins > 1:
        sides = w.op("Reshape", distances, [batch, 4, bins, len(strides)])
        probabilities = w.op("Softmax", w.op("Transpose", sides, perm=[0, 3, 1, 2]), axis=3)
        steps = np.arange(float(bins)).reshape(1, bins, 1, 1)
        means = w.op("Conv", w.op("Transpose", probabilities, perm=[0, 3, 2, 1]), steps)
        distances = w.op("Reshape", means, [batch, 4, len(strides)])
    (before, after), anchors = w.split(distances, [2, 2]), np.hstack(centres)[None]
    low, high = w.op("Sub", anchors, before), w.op("Add", anchors, after)
    centre, size = w.op("Div", w.op("Add", low, high), 2.0), w.op("Sub", high, low)
    return w.op("Mul", w.op("Concat", centre, size, axis=1), [strides]), w.op("Sigmoid", logits)


def _features(w: Writer, shape: Sequence[int], width: int) -> dict[int, str]:
    """Adds the backbone and neck, and returns their feature maps by stride."""
    x = w.conv(w.conv("images", (3, 16), 3, 2), (16, 2 * width), 3, 2)
    left, right = w.split(w.conv(x, (2 * width, 2 * width), 3, 2), [width, width])
    added = w.op("Add", right, w.conv(right, (width, width), 3))
    fine = w.conv(w.op("Concat", left, right, added, axis=1), (3 * width, width))
    pools = [w.conv(fine, (width, width), 3, 2)]
    for _ in range(3):
        pools.append(w.op("MaxPool", pools[-1], kernel_shape=[5, 5], pads=[2] * 4, strides=[1, 1]))
    pooled = w.conv(w.op("Concat", *pools, axis=1), (4 * width, HEAD_CHANNELS), linear_bias=0)
    mixed = _attend(w, pooled, shape[0], shape[2] // 16, shape[3] // 16)
    coarse = w.conv(mixed, (VALUE_CHANNELS, width))
    region, scales = w.constant([], np.float32), w.constant([1, 1, 2, 2], np.float32)
    nearest = {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    upsampled = w.op("Resize", coarse, region, scales, outputs=1, mode="nearest", **nearest)
    return {8: w.conv(w.op("Concat", upsampled, fine, axis=1), (2 * width, width)), 16: coarse}


def _attend(w: Writer, x: str, batch: int, height: int, width: int) -> str:
    flat, swap = w.op("Reshape", x, [batch, 1, HEAD_CHANNELS, height * width]), [0, 1, 3, 2]
    query, key, value = w.split(flat, [KEY_CHANNELS, KEY_CHANNELS, VALUE_CHANNELS], axis=2)
    products = w.op("MatMul", w.op("Transpose", query, perm=swap), key)
    attention = w.op("Softmax", w.op("Mul", products, KEY_CHANNELS**-0.5), axis=3)
    mixed = w.op("MatMul", value, w.op("Transpose", attention, perm=swap))
    return w.op("Reshape", mixed, [batch, VALUE_CHANNELS, height, width])
