"""A small detector with YOLO's structures and random weights, in the forms that exports take."""

import itertools

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Builder:
    def __init__(self, opset=17, dtype=np.float32):
        self.nodes, self.constants, self.opset, self.dtype = [], [], opset, dtype
        self._names, self._random = (f"t{n}" for n in itertools.count()), np.random.default_rng(0)

    def constant(self, values, dtype=None):
        values = np.asarray(values)
        values = values.astype(dtype or (self.dtype if values.dtype.kind == "f" else np.int64))
        self.constants.append(numpy_helper.from_array(values, name := next(self._names)))
        return name

    def op(self, kind, *inputs, outputs=1, **attributes):
        names = [next(self._names) for _ in range(outputs)]
        inputs = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def split(self, x, sizes):
        if self.opset < 13:
            return self.op("Split", x, outputs=len(sizes), axis=1, split=sizes)
        return self.op("Split", x, sizes, outputs=len(sizes), axis=1)

    def conv(self, x, wide_in, wide_out, kernel=1, stride=1, groups=1, silu=True, shift=0.0):
        shape = (wide_out, wide_in // groups, kernel, kernel)
        weights = self._random.normal(0, 1.6 / np.sqrt(np.prod(shape[1:])), shape)
        bias = self._random.normal(shift, 0.1, wide_out)
        sizes = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [kernel // 2] * 4}
        y = self.op("Conv", x, weights, bias, group=groups, **sizes)
        return self.op("Mul", y, self.op("Sigmoid", y)) if silu else y

    def model(self, inputs, outputs, **metadata):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        described = (
            [helper.make_tensor_value_info(name, kind, shape) for name, shape in each.items()]
            for each in (inputs, outputs)
        )
        graph = helper.make_graph(self.nodes, "test", *described, self.constants)
        model = helper.make_model(
            graph, ir_version=8, opset_imports=[helper.make_opsetid("", self.opset)]
        )
        helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
        return model


def _features(b, w):
    x = b.conv(b.conv("images", 3, 16, 3, 2), 16, 2 * w, 3, 2)
    left, right = b.split(b.conv(x, 2 * w, 2 * w, 3, 2), [w, w])
    added = b.op("Add", right, b.conv(right, w, w, 3))
    fine = b.conv(b.op("Concat", left, right, added, axis=1), 3 * w, w)
    pools = [b.conv(fine, w, w, 3, 2)]
    for _ in range(3):
        pools.append(b.op("MaxPool", pools[-1], kernel_shape=[5, 5], pads=[2] * 4, strides=[1, 1]))
    coarse = b.conv(b.op("Concat", *pools, axis=1), 4 * w, w)
    scales, region = b.constant([1, 1, 2, 2], np.float32), b.constant([], np.float32)
    raised = b.op(
        "Resize",
        coarse,
        region,
        scales,
        mode="nearest",
        nearest_mode="floor",
        coordinate_transformation_mode="asymmetric",
    )
    return {8: b.conv(b.op("Concat", raised, fine, axis=1), 2 * w, w), 16: coarse}


def detector(
    classes=3,
    size=(64, 64),
    batch=1,
    bins=16,
    width=16,
    opset=17,
    half=False,
    ending="plain",
    **metadata,
):
    b = Builder(opset, np.float16 if half else np.float32)
    rows, centres, strides = [], [], []
    for stride, x in _features(b, width).items():
        distances = b.conv(x, width, 4 * bins, silu=False, shift=2.0)
        logits = b.conv(
            b.conv(x, width, width, 3, groups=width), width, classes, silu=False, shift=-1.0
        )
        rows.append(
            b.op(
                "Reshape",
                b.op("Concat", distances, logits, axis=1),
                [batch, 4 * bins + classes, -1],
            )
        )
        centres.append(
            np.indices((size[0] // stride, size[1] // stride)).reshape(2, -1)[::-1] + 0.5
        )
        strides += [float(stride)] * centres[-1].shape[1]
    anchors, centres = len(strides), np.hstack(centres)[None]
    distances, logits = b.split(b.op("Concat", *rows, axis=2), [4 * bins, classes])
    if bins > 1:
        spread = b.op(
            "Transpose", b.op("Reshape", distances, [batch, 4, bins, anchors]), perm=[0, 3, 1, 2]
        )
        chances = b.op("Transpose", b.op("Softmax", spread, axis=3), perm=[0, 3, 2, 1])
        expected = b.op("Conv", chances, np.arange(float(bins)).reshape(1, bins, 1, 1))
        distances = b.op("Reshape", expected, [batch, 4, anchors])
    before, after = b.split(distances, [2, 2])
    low, high = b.op("Sub", centres, before), b.op("Add", centres, after)
    sized = b.op("Concat", b.op("Div", b.op("Add", low, high), 2.0), b.op("Sub", high, low), axis=1)
    boxes, scores = b.op("Mul", sized, [strides]), b.op("Sigmoid", logits)
    if ending == "efficient_nms":
        pair = (b.op("Transpose", each, perm=[0, 2, 1]) for each in (boxes, scores))
        settings = {
            "score_threshold": 0.3,
            "iou_threshold": 0.45,
            "max_output_boxes": 100,
            "box_coding": 1,
        }
        outputs = dict.fromkeys(b.op("EfficientNMS_TRT", *pair, outputs=4, **settings))
    else:
        keypoints = [b.op("Relu", boxes)] if ending == "pose" else []
        channels = 4 + classes + 4 * len(keypoints)
        outputs = {b.op("Concat", boxes, scores, *keypoints, axis=1): [batch, channels, anchors]}
    return b.model({"images": [batch, 3, *size]}, outputs, **metadata)


def saved(model, folder, name="tiny"):
    onnx.save(model, path := folder / f"{name}.onnx")
    return path
