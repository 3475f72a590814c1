"""Ultralytics' RT-DETR from its YAML, with its own answer: rtdetr_ultralytics.py PHOTO"""

from pathlib import Path

import torch
from seeding import PHOTO, enliven, save_answer
from ultralytics import RTDETR
from ultralytics.nn.tasks import RTDETRDetectionModel

torch.manual_seed(0)
model = enliven(RTDETRDetectionModel("rtdetr-l.yaml", nc=6, verbose=False), 320)
model.names = {index: f"c{index}" for index in range(6)}
for name, options in (("static", {}), ("dynamic", {"dynamic": True, "simplify": False})):
    torch.save({"model": model, "train_args": {"task": "detect"}}, f"{name}.pt")
    exported = RTDETR(f"{name}.pt").export(format="onnx", imgsz=320, **options)
    Path(f"{name}.pt").unlink()
    found = RTDETR(exported)(PHOTO, conf=0, imgsz=320)[0].boxes
    save_answer(name, found.xyxy, found.conf, found.cls)
