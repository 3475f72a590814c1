"""The CPU's counterpart of kernels/letterbox.cu."""

import cv2
import numpy as np
from PIL import Image

from fusedet.vision.geometry import Placement

GREY = 114
_TALLEST_ON_GPU = 16384


def resize_to_fit(pixels: np.ndarray, fit: Placement, antialias: bool = False) -> np.ndarray:
    """Ultralytics resizes with OpenCV. transformers has Pillow's filter, which antialiases."""
    if pixels.shape[:2] == (fit.fit_height, fit.fit_width):
        return pixels
    if antialias:
        image = Image.fromarray(pixels)
        # Across first, as the GPU does. In one call, Pillow would choose the order.
        is_tall = image.height > _TALLEST_ON_GPU  # Widened first, it could take 300 MB.
        first = (image.width, fit.fit_height) if is_tall else (fit.fit_width, image.height)
        for size in first, (fit.fit_width, fit.fit_height):
            image = image.resize(size, Image.Resampling.BILINEAR)
        return np.asarray(image)
    return cv2.resize(pixels, (fit.fit_width, fit.fit_height), interpolation=cv2.INTER_LINEAR)


def letterbox(pixels: np.ndarray, fit: Placement, out: np.ndarray) -> None:
    """Fills `out`, which is FP32 planes [3, H, W] or packed pixels [H, W], from upright RGB."""
    canvas = np.full((*out.shape[-2:], 3), GREY, np.uint8)
    rows, columns = (
        slice(fit.top, fit.top + fit.fit_height),
        slice(fit.left, fit.left + fit.fit_width),
    )
    canvas[rows, columns] = resize_to_fit(pixels, fit)
    if out.ndim == 3:
        np.divide(canvas.transpose(2, 0, 1), np.float32(255), out=out)
    else:
        out[:] = cv2.cvtColor(canvas, cv2.COLOR_RGB2RGBA).view(np.int32)[..., 0] & 0xFFFFFF
