"""The CPU's counterpart of kernels/nvrtc/letterbox.cu."""

import cv2
import numpy as np
from PIL import Image

from fusedet.vision.geometry import Placement
from fusedet.vision.limits import MAX_GPU_JPEG_SIDE

GREY = 114


def resize_to_fit(pixels: np.ndarray, place: Placement, antialias: bool = False) -> np.ndarray:
    """Resizes with OpenCV as Ultralytics does, or with antialiasing as transformers does."""
    if pixels.shape[:2] == (place.resized_height, place.resized_width):
        return pixels
    if antialias:
        image = Image.fromarray(pixels)
        # Resize the width first, as the GPU does. In one call, Pillow would choose the order.
        is_tall = image.height > MAX_GPU_JPEG_SIDE  # Widened first, it could take 300 MB.
        first = (
            (image.width, place.resized_height) if is_tall else (place.resized_width, image.height)
        )
        for size in first, (place.resized_width, place.resized_height):
            image = image.resize(size, Image.Resampling.BILINEAR)
        return np.asarray(image)
    return cv2.resize(
        pixels, (place.resized_width, place.resized_height), interpolation=cv2.INTER_LINEAR
    )


def letterbox(pixels: np.ndarray, place: Placement, out: np.ndarray) -> None:
    """Fills `out`, which is FP32 planes [3, H, W] or packed pixels [H, W], from upright RGB."""
    canvas = np.full((*out.shape[-2:], 3), GREY, np.uint8)
    rows, columns = (
        slice(place.top, place.top + place.resized_height),
        slice(place.left, place.left + place.resized_width),
    )
    canvas[rows, columns] = resize_to_fit(pixels, place)
    if out.ndim == 3:
        np.divide(canvas.transpose(2, 0, 1), np.float32(255), out=out)
    else:
        out[:] = cv2.cvtColor(canvas, cv2.COLOR_RGB2RGBA).view(np.int32)[..., 0] & 0xFFFFFF
