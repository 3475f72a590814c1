"""An NMS-free YOLO26 from its YAML, and Ultralytics' results with it: yolo26.py PHOTO"""

import json
import sys
from pathlib import Path

import cv2
import torch
from ultralytics import YOLO
from ultralytics.nn.tasks import DetectionModel

torch.manual_seed(0)
model = DetectionModel("yolo26n.yaml", nc=6, verbose=False).train()
model.names = {index: f"c{index}" for index in range(6)}
cv2.imwrite("photo.png", photo := cv2.resize(cv2.imread(sys.argv[1]), (320, 320)))
planes = torch.from_numpy(photo).flip(2).permute(2, 0, 1)[None] / 255
with torch.no_grad():
    # Left as they are made, its layers would give every anchor the same score.
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
            layer.bias.fill_(2)
    for level in model.model[-1].one2one_cv3:
        level[-1].bias.fill_(-2.5)
    for level in model.model[-1].one2one_cv2:
        level[-1].bias.fill_(4)
    model(torch.cat([planes, planes.flip(2), planes.flip(3)]))
torch.save({"model": model, "train_args": {"task": "detect"}}, "yolo26.pt")
exported = YOLO(YOLO("yolo26.pt").export(format="onnx", imgsz=320, nms=False))
Path("yolo26.pt").unlink()
requests = [{"conf": 0.01}, {"conf": 0.01, "classes": [1, 4]}, {"conf": 0.01, "max_det": 7}]
results = [exported("photo.png", **each)[0].summary() for each in requests]
Path("results.json").write_text(json.dumps(list(zip(requests, results, strict=True))))
