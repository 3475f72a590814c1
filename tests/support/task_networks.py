"""The sample detector with masks, keypoints or angles, ending as Ultralytics' exports do."""

import cv2
import numpy as np
import onnx

from fusedet.graph.sample import write_detector
from fusedet.graph.writer import Writer

TASKS = ("segment", "pose", "obb")
NAMES = {0: "cat", 1: "dog", 2: "sea lion"}
KEYPOINTS, PROTOTYPES = 17, 4


def with_extras(task, size=(64, 64), **metadata):
    w, shape = Writer(), [1, 3, *size]
    boxes, scores = write_detector(w, shape)
    width = {"segment": PROTOTYPES, "pose": 3 * KEYPOINTS, "obb": 1}[task]
    centred = w.op("Sub", "images", 0.5)
    levels = (w.conv(centred, (3, width), 3, stride, linear_bias=0) for stride in (8, 16))
    extras = w.op("Concat", *(w.op("Reshape", each, [1, width, -1]) for each in levels), axis=2)
    maps = [w.conv(centred, (3, width), 3, 4, linear_bias=0)] if task == "segment" else []
    if task != "obb":  # small enough to lie within one tile
        boxes = w.op("Mul", boxes, [[[1.0], [1], [0.3], [0.3]]])
    if task == "pose":
        places, visible = w.split(w.op("Reshape", extras, [1, KEYPOINTS, 3, -1]), [2, 1], axis=2)
        places = w.op("Add", w.op("Mul", places, 30.0), size[0] / 2)
        points = w.op("Concat", places, w.op("Sigmoid", visible), axis=2)
        extras = w.op("Reshape", points, [1, width, -1])
    elif task == "obb":  # The real head turns each box's centre around its anchor.
        extras = w.op("Mul", w.op("Sigmoid", extras), np.pi)
        boxes = w.op("Add", w.op("Mul", boxes, [[[1.0], [1], [0.3], [0.1]]]), w.op("Cos", extras))
    joined = w.op("Concat", boxes, scores, extras, axis=1)
    model = w.model({"images": shape}, dict.fromkeys([joined, *maps]))
    onnx.helper.set_model_props(model, {k: str(v) for k, v in {"names": NAMES, **metadata}.items()})
    return model


def with_ultralytics_head(task, direct=False, size=(96, 96)):
    """Decodes its third branch as YOLO11 does, or as YOLO26 does if `direct`."""
    w, shape = Writer(), [1, 3, *size]
    boxes, scores = write_detector(w, shape)
    width = {"segment": PROTOTYPES, "pose": 3 * KEYPOINTS, "obb": 1}[task]
    fine = w.conv(w.op("Sub", "images", 0.5), (3, 16), 5, 4)
    x, levels, anchors, strides = fine, [], [], []
    for stride in 8, 16:
        x = w.conv(x, (16, 16), 3, 2)
        last = w.conv(w.conv(w.conv(x, (16, 12), 3), (12, 12), 3), (12, width), linear_bias=0)
        levels.append(w.op("Reshape", last, [1, width, -1]))
        anchors.append(
            np.indices((size[0] // stride, size[1] // stride))[::-1].reshape(2, -1) + 0.5
        )
        strides += [float(stride)] * anchors[-1].shape[1]
    extras, anchors, strides = (
        w.op("Concat", *levels, axis=2),
        np.hstack(anchors),
        np.array(strides),
    )
    maps = [w.conv(fine, (16, width), linear_bias=0)] if task == "segment" else []
    if task == "pose":
        places, visible = w.split(w.op("Reshape", extras, [1, KEYPOINTS, 3, -1]), [2, 1], axis=2)
        places = w.op("Add", w.op("Mul", places, 2.0 - direct), anchors - 0.5 * (not direct))
        points = w.op("Concat", w.op("Mul", places, strides), w.op("Sigmoid", visible), axis=2)
        extras = w.op("Reshape", points, [1, width, -1])
    elif task == "obb":
        if not direct:
            extras = w.op("Mul", w.op("Sub", w.op("Sigmoid", extras), 0.25), np.pi)
        centres, sizes = w.split(boxes, [2, 2])
        x, y = w.split(w.op("Sub", centres, anchors * strides), [1, 1])
        cos, sin = w.op("Cos", extras), w.op("Sin", extras)
        across = w.op("Sub", w.op("Mul", x, cos), w.op("Mul", y, sin))
        down = w.op("Add", w.op("Mul", x, sin), w.op("Mul", y, cos))
        centres = w.op("Add", w.op("Concat", across, down, axis=1), anchors * strides)
        boxes = w.op("Concat", centres, sizes, axis=1)
    joined = w.op("Concat", boxes, scores, extras, axis=1)
    model = w.model({"images": shape}, dict.fromkeys([joined, *maps]))
    onnx.helper.set_model_props(model, {"names": str(NAMES)})
    return model


def smooth_picture(width=64, height=64, seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 5, 3), np.uint8)
    return cv2.resize(coarse, (width, height))


def overlap(one, other):
    return (one & other).sum() / max((one | other).sum(), 1)
