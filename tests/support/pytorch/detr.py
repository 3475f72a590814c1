"""Small DETRs as transformers saves them, each with its answer: detr.py PHOTO"""

import sys

import numpy as np
import torch
from PIL import Image
from transformers import DetrConfig, DetrForObjectDetection, DetrImageProcessor, ResNetConfig

photo = Image.open(sys.argv[1])
processor = DetrImageProcessor(size={"height": 200, "width": 330})
backbone = ResNetConfig(depths=[1, 2, 1, 1], out_features=["stage4"])
small = {"d_model": 64, "encoder_layers": 2, "decoder_layers": 3, "num_queries": 20}
labels = {0: "cat", 1: "dog", 2: "sea lion"}
torch.manual_seed(0)
models = {
    "trained": DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50"),
    "own": DetrForObjectDetection(
        DetrConfig(backbone_config=backbone, id2label=labels, init_std=0.2, **small)
    ),
}
for name, model in models.items():
    model.eval().save_pretrained(name)
    processor.save_pretrained(name)
    with torch.no_grad():
        outputs = model(**processor(images=photo, return_tensors="pt"))
    (found,) = processor.post_process_object_detection(outputs, 0, [photo.size[::-1]])
    np.save(f"{name}.npy", torch.column_stack([found[k] for k in ("boxes", "scores", "labels")]))
