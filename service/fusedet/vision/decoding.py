"""Decodes pictures on the CPU, to upright 8-bit RGB. The bytes alone decide the format."""

import io
import warnings

import cv2
import numpy as np
import pi_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from fusedet.contract import MAX_MEGAPIXELS
from fusedet.errors import Refusal
from fusedet.vision.jpeg import read_plain_jpeg

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "HEIF")
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"II*\0", b"MM\0*")
_BRANDS = (b"WEBP", b"avif", b"heic", b"heix", b"mif1")

pi_heif.register_heif_opener(thumbnails=False)
Image.MAX_IMAGE_PIXELS = None  # Callers apply their own limit, between opening and decoding.
warnings.filterwarnings("ignore", module="PIL")


def check_size(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise Refusal(
            "image_too_large",
            f"The image is {width} x {height}, over {max_pixels / 1e6:g} "
            "megapixels (--max-megapixels). Scale it down.",
        )


def decode_file(data: bytes, max_pixels: int = MAX_MEGAPIXELS * 10**6) -> np.ndarray:
    if jpeg := read_plain_jpeg(data):
        check_size(jpeg.width, jpeg.height, max_pixels)
        return decode_plain_jpeg(data, jpeg.orientation)
    picture = open_picture(data)
    check_size(*picture.size, max_pixels)
    return decode(picture)


def open_picture(data: bytes) -> Image.Image:
    """Reads the header alone."""
    try:
        return Image.open(io.BytesIO(data), formats=FORMATS)
    except UnidentifiedImageError as error:
        if data.startswith(_SIGNATURES) or data[8:12] in _BRANDS:
            raise _damaged("its header cannot be read") from error
        raise Refusal(
            "not_an_image",
            "The bytes are not an image. Send JPEG, PNG, WebP, BMP, TIFF, GIF, AVIF or HEIC.",
        ) from error
    except Exception as error:  # Decoders raise errors of many types on damaged files.
        raise _damaged(str(error)) from error


def decode(picture: Image.Image) -> np.ndarray:
    """Alpha is dropped, and an animation gives its first frame. Closes `picture`."""
    try:
        picture.load()
        pixels = _to_rgb(picture)
        return turn_upright(pixels, _orientation(picture))
    except Exception as error:
        raise _damaged(str(error)) from error
    finally:
        picture.close()


def decode_plain_jpeg(data: bytes, orientation: int) -> np.ndarray:
    """Quicker than `decode`, for what `read_plain_jpeg` accepts."""
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if pixels is None:
        raise _damaged("its JPEG data cannot be decoded")
    return turn_upright(pixels, orientation)


def turn_upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        pixels = cv2.transpose(pixels)
    axis = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(orientation)
    return pixels if axis is None else cv2.flip(pixels, axis)


def _orientation(picture: Image.Image) -> int:
    try:
        return int(picture.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers show a picture with broken EXIF as it is stored.
        return 1


def _to_rgb(picture: Image.Image) -> np.ndarray:
    # Pillow would clip deep grey levels instead of scaling them.
    if picture.mode.startswith("I"):
        grey = (np.asarray(picture) >> 8).clip(0, 255).astype(np.uint8)
    elif picture.mode == "F":
        levels = np.nan_to_num(np.asarray(picture))
        grey = (levels * (255 if levels.max() <= 1 else 1)).clip(0, 255).astype(np.uint8)
    else:
        return np.asarray(picture if picture.mode == "RGB" else picture.convert("RGB"))
    return cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)


def _damaged(cause: str) -> Refusal:
    return Refusal(
        "damaged_image", f"The image is damaged or cut short ({cause}). Send the whole file."
    )
