"""The sample detector, in the forms that exports take."""

import numpy as np
import onnx
import onnx.parser

from fusedet.graph.sample import write_detector
from fusedet.graph.writer import Writer

_NMS = {"score_threshold": 0.3, "iou_threshold": 0.45, "max_output_boxes": 100, "box_coding": 1}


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
    writer, shape = Writer(opset, np.float16 if half else np.float32), [batch, 3, *size]
    boxes, scores = write_detector(writer, shape, classes, bins, width)
    if ending == "efficient_nms":
        pair = (writer.op("Transpose", each, perm=[0, 2, 1]) for each in (boxes, scores))
        outputs = writer.op("EfficientNMS_TRT", *pair, outputs=4, **_NMS)
    elif ending == "nms_free":
        outputs = [_ranked(writer, boxes, scores, batch, classes)]
    else:
        keypoints = [writer.op("Relu", boxes)] if ending == "pose" else []
        outputs = [writer.op("Concat", boxes, scores, *keypoints, axis=1)]
    model = writer.model({"images": shape}, dict.fromkeys(outputs))
    onnx.helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    return model


def _ranked(w, boxes, scores, batch, classes, rows=40):
    """[batch, rows, 6], as YOLO26 ends, but from corners."""
    centre, size = w.split(boxes, [2, 2])
    reach = w.op("Mul", size, 0.5)
    corners = w.op("Concat", w.op("Sub", centre, reach), w.op("Add", centre, reach), axis=1)
    joined = w.op("Transpose", w.op("Concat", corners, scores, axis=1), perm=[0, 2, 1])
    boxes, scores = w.split(joined, [4, classes], axis=2)
    best, pairs = w.op("TopK", w.op("Flatten", scores), [rows], outputs=2)
    pairs, best = (w.op("Reshape", each, [batch, rows, 1]) for each in (pairs, best))
    kept = w.op(
        "GatherElements", boxes, w.op("Tile", w.op("Div", pairs, classes), [1, 1, 4]), axis=1
    )
    return w.op("Concat", kept, best, w.op("Cast", w.op("Mod", pairs, classes), to=1), axis=2)


def classifier(batch=1, ending=None, **metadata):
    w = Writer()
    pooled = w.op("Reshape", w.op("GlobalAveragePool", w.conv("images", (3, 8), 3, 2)), [batch, 8])
    scores = w.op("Gemm", pooled, np.random.default_rng(0).normal(0, 3, (8, 10)))
    model = w.model(
        {"images": [batch, 3, 32, 32]}, {w.op(ending, scores) if ending else scores: None}
    )
    onnx.helper.set_model_props(model, metadata)
    return model


def from_text(text, opset=17):
    imports = f'["": {opset}, "example": 1, "com.microsoft": 1]'
    return onnx.parser.parse_model(f"<ir_version: 8, opset_import: {imports}> {text}")


def myplugin(attributes='attr1 = "größer, 更大", attr2 = [1, 2], attr3 = 0.25'):
    """As examples/myplugin/export.py writes it."""
    return from_text(f"""
    model (float[batch, 1, 3, 3] x, int32 a) => (float[batch, 1, 3, 3] y)
        <float[1, 1, 3, 3] ones = {{1, 1, 1, 1, 1, 1, 1, 1, 1}}> {{
        summed = Conv <pads = [1, 1, 1, 1]> (x, ones)
        c = Constant <value = int32[3] {{3, 2, 1}}> ()
        y = example.MYPLUGIN <{attributes}> (summed, a, c)
    }}""")


def saved(model, folder, name="tiny"):
    onnx.save(model, path := folder / f"{name}.onnx")
    return path
