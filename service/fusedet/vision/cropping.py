"""Makes a picture into a classifier's input, rounding as torchvision and timm do."""

import numpy as np
from PIL import Image

from fusedet.signature import Preprocessing

_FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}
_MOST_RESIZED_PER_CROP = 16


def centre_crop(pixels: np.ndarray, size: tuple[int, int], how: Preprocessing) -> np.ndarray:
    """From upright RGB to normalised FP32 [1, 3, height, width]."""
    picture, (height, width) = Image.fromarray(pixels), size
    across, down = int(width / how.crop), int(height / how.crop)
    if picture.width * down <= picture.height * across:
        down = across * picture.height // picture.width
    else:
        across = down * picture.width // picture.height
    left, top = round((across - width) / 2), round((down - height) / 2)
    box, smoothing = (left, top, left + width, top + height), _FILTERS[how.interpolation]
    if across * down <= _MOST_RESIZED_PER_CROP * width * height:
        cropped = picture.resize((across, down), smoothing).crop(box)
    else:  # A thin strip would be huge if it were resized whole.
        x, y = picture.width / across, picture.height / down
        region = box[0] * x, box[1] * y, box[2] * x, box[3] * y
        cropped = picture.resize((width, height), smoothing, region)
    planes = np.asarray(cropped).transpose(2, 0, 1).astype(np.float32, order="C") / np.float32(255)
    mean, std = np.array([how.mean, how.std], np.float32)[:, :, None, None]
    return ((planes - mean) / std)[None]
