"""RF-DETR Nano as the rfdetr package exports it, with its own answer: rf_detr.py PHOTO"""

import torch
from PIL import Image
from rfdetr import RFDETRNano
from seeding import PHOTO, enliven, save_answer

torch.manual_seed(0)
model = RFDETRNano(pretrain_weights=None, num_classes=5, device="cpu")
enliven(model.model.model, 384)
# Its seeded queries are ranked by a hair, so this photo is one that shrinks with no rounding.
photo = Image.open(PHOTO).resize((768, 1536)).point(lambda level: level // 4 * 4)
photo.save("photo.png")
found = model.predict(photo, threshold=0)
for name, is_dynamic in (("static", False), ("dynamic", True)):
    model.export(".", dynamic_batch=is_dynamic, verbose=False).rename(f"{name}.onnx")
    save_answer(name, found.xyxy, found.confidence, found.class_id)
