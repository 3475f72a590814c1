"""A small vision transformer, exported for one image at a time."""

import timm
import torch

torch.manual_seed(0)
model = timm.create_model("vit_tiny_patch16_224", img_size=64, depth=2, num_classes=7).eval()
torch.onnx.export(model, torch.rand(1, 3, 64, 64), "vit.onnx", input_names=["x"], dynamo=False)
