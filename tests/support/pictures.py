import io

import numpy as np
from PIL import Image


def encode(picture, kind="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(
        file, kind, **options
    )
    return file.getvalue()


def opened(data):
    return Image.open(io.BytesIO(data))


def noise(width=96, height=64, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def blank(width=640, height=480, kind="JPEG"):
    return encode(Image.new("RGB", (width, height), (114, 114, 114)), kind)


def with_orientation(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif
