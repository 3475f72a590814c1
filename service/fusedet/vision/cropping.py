"""Makes an image into a classifier's input, rounding as torchvision and timm do."""

import numpy as np
from PIL import Image

from fusedet.spec.tensor_io import Preprocessing

_FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}
_MAX_RESIZED_PER_CROP = 16


def centre_crop(pixels: np.ndarray, size: tuple[int, int], how: Preprocessing) -> np.ndarray:
    """From upright RGB to normalised FP32 [1, 3, height, width]."""
    image, (height, width) = Image.fromarray(pixels), size
    across, down = int(width / how.crop), int(height / how.crop)
    if image.width * down <= image.height * across:
        down = across * image.height // image.width
    else:
        across = down * image.width // image.height
    left, top = round((across - width) / 2), round((down - height) / 2)
    box, smoothing = (left, top, left + width, top + height), _FILTERS[how.interpolation]
    if across * down <= _MAX_RESIZED_PER_CROP * width * height:
        cropped = image.resize((across, down), smoothing).crop(box)
    else:  # A thin strip would be huge if it were resized whole.
        x, y = image.width / across, image.height / down
        region = box[0] * x, box[1] * y, box[2] * x, box[3] * y
        cropped = image.resize((width, height), smoothing, region)
    planes = np.asarray(cropped).transpose(2, 0, 1).astype(np.float32, order="C") / np.float32(255)
    mean, std = np.array([how.mean, how.std], np.float32)[:, :, None, None]
    return ((planes - mean) / std)[None]
