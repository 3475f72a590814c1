"""Other YOLO versions from their YAML, with Ultralytics' answers: yolo_versions.py PHOTO"""

import torch
from seeding import PHOTO, enliven, save_answer
from ultralytics import YOLO
from ultralytics.nn.tasks import DetectionModel

for name in ("yolov5nu", "yolov9t", "yolov10n", "yolo12n"):
    torch.manual_seed(0)
    model = DetectionModel(f"{name.removesuffix('u')}.yaml", nc=6, verbose=False)
    head, model.names = model.model[-1], {index: f"c{index}" for index in range(6)}
    for level in (*head.cv3, *getattr(head, "one2one_cv3", ())):
        torch.nn.init.normal_(level[-1].weight, 0, 0.3)
        torch.nn.init.constant_(level[-1].bias, -3)
    torch.save({"model": enliven(model, 320), "train_args": {"task": "detect"}}, f"{name}.pt")
    exported = YOLO(f"{name}.pt").export(format="onnx", imgsz=320)
    found = YOLO(exported)(PHOTO, conf=0.01, imgsz=320)[0].boxes
    save_answer(name, found.xyxy, found.conf, found.cls)
