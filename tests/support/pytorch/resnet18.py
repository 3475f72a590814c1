"""timm's logits for a folder of photos: resnet18.py WEIGHTS FOLDER"""

import sys
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image, ImageOps

weights, folder = sys.argv[1:]
model = timm.create_model("resnet18.a1_in1k", checkpoint_path=weights).eval()
prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
photos = (ImageOps.exif_transpose(Image.open(path)) for path in sorted(Path(folder).glob("*.jpg")))
with torch.no_grad():
    np.save("logits.npy", model(torch.stack([prepare(each.convert("RGB")) for each in photos])))
