"""Segmentation, pose and oriented-box exports, and Ultralytics' results: tasks.py YOLO11N PHOTO

YOLO11 gets the real YOLO11n's backbone, neck, box and class branches, so its boxes are real. Every
other weight is seeded.
"""

import json
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch
from ultralytics import YOLO
from ultralytics.nn.tasks import OBBModel, PoseModel, SegmentationModel

TASKS = {
    "segment": ("seg", SegmentationModel),
    "pose": ("pose", PoseModel),
    "obb": ("obb", OBBModel),
}
REAL = {
    each.name: torch.tensor(onnx.numpy_helper.to_array(each))
    for each in onnx.load(sys.argv[1]).graph.initializer
}


def planes(size):
    photo = torch.from_numpy(cv2.resize(cv2.imread(sys.argv[2]), (size, size)))
    one = photo.flip(2).permute(2, 0, 1)[None] / 255
    return torch.cat([one, one.flip(2), one.flip(3)])


def branches(head, name):
    found = (getattr(head, prefix + name, None) for prefix in ("", "one2one_"))
    return [level for each in found if each for level in each]


def load_real_weights(model):
    """The export's batch norms are folded in, so each one here only adds the bias."""
    for name, layer in model.named_modules():
        if f"{name}.conv.weight" in REAL and hasattr(layer, "bn"):
            layer.conv.weight.copy_(REAL[f"{name}.conv.weight"])
            layer.bn.eval().bias.copy_(REAL[f"{name}.conv.bias"])
            layer.bn.weight.fill_(1)
            layer.bn.running_mean.zero_()
            layer.bn.running_var.fill_(1 - layer.bn.eps)
        elif f"{name}.bias" in REAL and not name.endswith(".conv"):
            layer.weight.copy_(REAL[f"{name}.weight"])
            layer.bias.copy_(REAL[f"{name}.bias"])


def smooth_prototypes(proto):
    """Each filter averages its window, and the last layer is nearly linear around zero."""
    for weight in proto.cv1.conv.weight, proto.upsample.weight, proto.cv2.conv.weight:
        weight.copy_(weight.mean((2, 3), keepdim=True).expand_as(weight))
    proto.cv3.bn.bias.zero_()
    proto.cv3.bn.weight.fill_(0.1)


@torch.no_grad()
def make(family, task, size):
    torch.manual_seed(0)
    suffix, kind = TASKS[task]
    classes = 80 if family == "yolo11" else 6
    model = kind(f"{family}n-{suffix}.yaml", nc=classes, verbose=False).train()
    model.names, head = {index: f"c{index}" for index in range(classes)}, model.model[-1]
    for layer in model.modules():  # As they are made, they would give every anchor one score.
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
            layer.bias.fill_(2)
    for level in branches(head, "cv3"):
        level[-1].bias.fill_(-2.5)
    for level in branches(head, "cv2"):
        level[-1].bias.fill_(4)
    if family == "yolo11":
        load_real_weights(model)
    if task == "segment":
        smooth_prototypes(head.proto)
    model(planes(size))
    model.kpt_shape = getattr(head, "kpt_shape", None)
    torch.save({"model": model, "train_args": {"task": task}}, "model.pt")


def export(name, size, **options):
    return Path(YOLO("model.pt").export(format="onnx", imgsz=size, **options)).rename(
        f"{name}.onnx"
    )


def predict(path, conf):
    (result,) = YOLO(path)(sys.argv[2], conf=conf)
    path.with_suffix(".json").write_text(json.dumps({"conf": conf, "results": result.summary()}))
    if result.masks:
        np.savez_compressed(path.with_suffix(".npz"), masks=result.masks.data.numpy())


for task in TASKS:
    for family, size, conf in ("yolo11", 640, 0.25), ("yolov8", 320, 0.1), ("yolo26", 320, 0.1):
        make(family, task, size)
        name = f"{family}-{task}"
        predict(export(name, size, **({"nms": False} if family == "yolo26" else {})), conf)
        if family == "yolo11":
            shutil.copy("model.pt", f"{name}.pt")  # for the benchmark's baseline
            export(f"{name}-nms", size, nms=True)
            export(f"{name}-dynamic", size, dynamic=True, simplify=False)
        elif family == "yolo26":
            predict(export(f"{name}-one2many", size), conf)
Path("model.pt").unlink()
