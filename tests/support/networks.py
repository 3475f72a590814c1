"""The sample detector, in the forms that exports take."""

import numpy as np
import onnx

from fusedet.graph.sample import Writer, write_detector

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
    else:
        keypoints = [writer.op("Relu", boxes)] if ending == "pose" else []
        outputs = [writer.op("Concat", boxes, scores, *keypoints, axis=1)]
    model = writer.model({"images": shape}, dict.fromkeys(outputs))
    onnx.helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
    return model


def saved(model, folder, name="tiny"):
    onnx.save(model, path := folder / f"{name}.onnx")
    return path
