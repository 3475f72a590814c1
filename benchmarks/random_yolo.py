"""Exports a YOLO with random weights, for timing a size whose trained weights are not at hand.

Run it with a Python that has Ultralytics: python benchmarks/random_yolo.py yolo11m COCO/images
"""

import sys
from pathlib import Path

import cv2
import numpy as np
import torch
from ultralytics import YOLO

_PHOTOS, _SIDE = 16, 640
_BIAS = 2.0  # keeps SiLU nearly straight. Otherwise rounding grows, and FP16 disagrees.
# The share of each level's anchors that pass the default `conf` in the trained YOLO11n.
_PASSING, _LOGIT_OF_CONF = (0.0013, 0.011, 0.05), -1.1


def main(name: str, photos: str) -> None:
    torch.manual_seed(0)
    yolo, files = YOLO(f"{name}.yaml"), sorted(Path(photos).glob("*.jpg"))[:_PHOTOS]
    pixels = [cv2.resize(cv2.imread(str(each)), (_SIDE, _SIDE))[..., ::-1] for each in files]
    images = torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2) / 255
    network = yolo.model.float().train()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0  # One batch then sets its statistics, so no signal fades.
            layer.bias.data.fill_(_BIAS)
    with torch.no_grad():
        network(images)
        for branch, share in zip(network.model[-1].cv3, _PASSING, strict=True):
            branch[-1].register_forward_hook(lambda *seen, share=share: _calibrate(*seen, share))
        network.eval()(images)
    for branch in network.model[-1].cv3:
        branch[-1]._forward_hooks.clear()
    print(yolo.export(format="onnx", imgsz=_SIDE, opset=17))


def _calibrate(layer: torch.nn.Conv2d, _inputs: object, logits: torch.Tensor, share: float) -> None:
    """Spreads the class scores, and lets that share of the anchors pass."""
    logits = logits - layer.bias[:, None, None]
    scale = 1 / logits.std()
    layer.weight *= scale
    layer.bias.fill_(_LOGIT_OF_CONF - (scale * logits.amax(1)).quantile(1 - share))


main(*sys.argv[1:])
