"""Makes an image into a classifier's input, rounding as torchvision and timm do."""

import numpy as np
from PIL import Image

from fusedet.spec.tensor_io import Preprocessing
from fusedet.vision.geometry import place_crop

_FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}
_MAX_RESIZED_PER_CROP = 16


def centre_crop(pixels: np.ndarray, size: tuple[int, int], settings: Preprocessing) -> np.ndarray:
    """Resizes and crops upright RGB pixels, and returns normalised FP32 [1, 3, H, W]."""
    image, (height, width) = Image.fromarray(pixels), size
    _, _, new_width, new_height, left, top = place_crop(*image.size, size, settings.crop)
    box, resample = (-left, -top, width - left, height - top), _FILTERS[settings.interpolation]
    if new_width * new_height <= _MAX_RESIZED_PER_CROP * width * height:
        cropped = image.resize((new_width, new_height), resample).crop(box)
    else:  # A thin strip would be huge if it were resized whole.
        x, y = image.width / new_width, image.height / new_height
        region = box[0] * x, box[1] * y, box[2] * x, box[3] * y
        cropped = image.resize((width, height), resample, region)
    planes = np.asarray(cropped).transpose(2, 0, 1).astype(np.float32, order="C") / np.float32(255)
    mean, std = np.array([settings.mean, settings.std], np.float32)[:, :, None, None]
    return ((planes - mean) / std)[None]
