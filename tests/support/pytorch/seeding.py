"""What the scripts that export seeded detectors share."""

import sys

import numpy as np
import torch
from PIL import Image

PHOTO = sys.argv[1]


def enliven(model, size, run=None):
    """Left as they are made, the layers would give every box and class nearly the same score."""
    planes = torch.from_numpy(np.array(Image.open(PHOTO).resize((size, size)))).permute(2, 0, 1)
    planes = planes[None] / 255
    model.eval()
    with torch.no_grad():
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.train().momentum = 1
                layer.weight.fill_(0.5)
                layer.bias.fill_(1)
            elif isinstance(layer, torch.nn.Linear) and not layer.weight.any():
                layer.weight.normal_(0, 0.01)
        for weight in model.parameters():
            if weight.numel() > 30_000:  # With two values, an export packs small for a GPU's host.
                weight.copy_(weight.sign() * weight.std())
        (run or model)(torch.cat([planes, planes.flip(2), planes.flip(3)]))
    return model.eval()


def save_answer(name, boxes, scores, labels):
    np.save(f"{name}.npy", np.column_stack([np.asarray(each) for each in (boxes, scores, labels)]))
