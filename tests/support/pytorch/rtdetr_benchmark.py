"""Ultralytics' RT-DETR-L at COCO's size, for benchmarks.tasks: rtdetr_benchmark.py PHOTO"""

from pathlib import Path

import torch
from seeding import PHOTO, enliven
from ultralytics import RTDETR
from ultralytics.nn.tasks import RTDETRDetectionModel


def saved(model):
    torch.save({"model": model, "train_args": {"task": "detect"}}, "rtdetr-l.pt")
    return RTDETR("rtdetr-l.pt")


torch.manual_seed(0)
model = RTDETRDetectionModel("rtdetr-l.yaml", nc=80, verbose=False)
# The decoder's layers start as copies, with biases of zero. The export would keep only one of their
# six value projections, and so be faster than any trained model.
for weight in model.model[-1].parameters():
    if weight.dim() == 2:
        weight.data = weight.data.flatten()[torch.randperm(weight.numel())].view_as(weight)
    elif not weight.any():
        weight.data.normal_(0, 0.01)
model = enliven(model, 640)
model.names = {index: f"c{index}" for index in range(80)}
# So that, as with trained weights, a photo has a few boxes above the default threshold.
tenth = saved(model)(PHOTO, conf=0, imgsz=640)[0].boxes.conf[9]
model.model[-1].dec_score_head[-1].bias.data += torch.tensor(0.25).logit() - tenth.logit()
saved(model).export(format="onnx", imgsz=640)
Path("rtdetr-l.pt").unlink()
