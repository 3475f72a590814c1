"""The arithmetic that kernels and graphs are checked against, in plain NumPy."""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-np.asarray(x, np.float64)))


def silu(x):
    return x * sigmoid(x)


def softmax(x, axis):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def _windows(x, size):
    padded = np.pad(x, [(0, 0)] * 2 + [(size // 2, size // 2)] * 2)
    return np.lib.stride_tricks.sliding_window_view(padded, (size, size), (2, 3))


def convolve(x, weights, bias, stride=1, depthwise=False):
    windows = _windows(x, weights.shape[-1])[:, :, ::stride, ::stride]
    if depthwise:
        return np.einsum("nchwyx,cyx->nchw", windows, weights[:, 0]) + bias[:, None, None]
    return np.einsum("nchwyx,ocyx->nohw", windows, weights, optimize=True) + bias[:, None, None]


def max_pool(x):
    """3 x 3 with a stride of 2, for values that are not negative."""
    return _windows(x, 3)[:, :, ::2, ::2].max(axis=(4, 5))


def iou(box, others):
    """Of corners."""
    sides = np.minimum(box[2:4], others[:, 2:4]) - np.maximum(box[:2], others[:, :2])
    shared = sides.clip(0).prod(1)
    areas = (box[2:4] - box[:2]).prod() + (others[:, 2:4] - others[:, :2]).prod(1)
    return shared / np.maximum(areas - shared, 1e-12)


def select(boxes, scores, conf=0.25, iou_limit=0.7, max_det=300, classes=None, agnostic=False):
    """One image's kept boxes by index, best first, as Ultralytics chooses them."""
    labels, confidences = scores.argmax(1), scores.max(1)
    kept = []
    for index in np.argsort(-confidences, kind="stable"):
        if confidences[index] <= conf or len(kept) == max_det:
            break
        if classes is not None and labels[index] not in classes:
            continue
        rivals = [other for other in kept if agnostic or labels[other] == labels[index]]
        if not (iou(boxes[index], boxes[rivals]) > iou_limit).any():
            kept.append(index)
    return kept


def decode_head(levels, strides, bins):
    """Corners [B,A,4] and scores [B,A,C] from each level's (distances, logits)."""
    boxes, scores = [], []
    for (distances, logits), stride in zip(levels, strides, strict=True):
        batch, classes, height, width = logits.shape
        sides = distances.reshape(batch, 4, bins, -1)
        sides = sides[:, :, 0] if bins == 1 else np.arange(bins) @ softmax(sides, 2)
        y, x = np.indices((height, width)).reshape(2, -1) + 0.5
        boxes.append((np.stack([x, y, x, y]) + sides * [[-1], [-1], [1], [1]]) * stride)
        scores.append(sigmoid(logits.reshape(batch, classes, -1)))
    return (np.concatenate(each, 2).transpose(0, 2, 1) for each in (boxes, scores))


def as_table(boxes):
    """A row of x1, y1, x2, y2, confidence and class for each box, for easy comparison."""
    return np.column_stack([boxes.corners, boxes.confidences, boxes.class_ids])
