"""Decodes images on the CPU, to upright 8-bit RGB. The bytes alone decide the format."""

import contextlib
import functools
import re
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import cv2
import numpy as np
import pi_heif
from PIL import Image, JpegImagePlugin, UnidentifiedImageError

from fusedet.core.errors import Refusal
from fusedet.vision.jpeg import exif_orientation, read_plain_jpeg
from fusedet.vision.levels import DIMMEST_16_BITS, grey_to_rgb, to_8_bits
from fusedet.vision.limits import (
    MAX_JPEG_SIDE,
    MAX_MEGAPIXELS,
    MAX_METADATA_BYTES,
    LimitedFile,
    check_size,
    damaged,
    unsupported,
)
from fusedet.vision.metadata import strip_metadata

_MAX_PIXELS = MAX_MEGAPIXELS * 10**6
_JPEG, _PNG = b"\xff\xd8\xff", b"\x89PNG"
_TIFFS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_OTHER_FORMATS = ("PNG", "WEBP", "BMP", "GIF", "AVIF", "HEIF")
_BRANDS = (b"WEBP", b"avif", b"heic", b"heix", b"mif1")
# Decoders have no error type for a valid but unsupported file, so the message is matched.
_NO_CODEC = re.compile("unsupported|not supported|cannot handle|not implemented|no decod", re.I)
_XMP_ORIENTATION = re.compile(rb'tiff:Orientation(?:="|>)([1-8])')

pi_heif.register_heif_opener(thumbnails=False)
Image.MAX_IMAGE_PIXELS = None  # `open_image` applies the caller's own limit.
warnings.filterwarnings("ignore", module="PIL")


class OpenedImage(NamedTuple):
    """A file that is within the limits, and not yet decoded."""

    budget_pixels: int  # for memory budgets; more than its pixels if it unpacks to more
    read: Callable[[], np.ndarray]


def decode_file(data: bytes, max_pixels: int = _MAX_PIXELS) -> np.ndarray:
    return decode(open_image(data, max_pixels))


def open_image(data: bytes, max_pixels: int = _MAX_PIXELS) -> OpenedImage:
    """Reads the header and checks the limits, without decoding any pixels."""
    if jpeg := read_plain_jpeg(data):
        check_size(jpeg.width, jpeg.height, max_pixels, MAX_JPEG_SIDE)
        read = functools.partial(decode_plain_jpeg, data, jpeg.orientation)
        return OpenedImage(jpeg.width * jpeg.height, read)
    with _as_refusal("its header cannot be read"):
        return (_open_tiff if data.startswith(_TIFFS) else _open_in_pillow)(data, max_pixels)


def decode(image: OpenedImage) -> np.ndarray:
    """Decodes to upright RGB. Alpha is dropped, and an animation gives its first frame."""
    with _as_refusal():
        return image.read()


def decode_plain_jpeg(data: bytes, orientation: int) -> np.ndarray:
    """Decodes a file that `read_plain_jpeg` accepts. This is faster than Pillow."""
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if pixels is None:
        raise damaged("its JPEG data cannot be decoded")
    return apply_orientation(pixels, orientation)


def apply_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Applies an EXIF orientation, from 1 to 8."""
    if orientation in (5, 6, 7, 8):
        pixels = cv2.transpose(pixels)
    axis = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(orientation)
    return pixels if axis is None else cv2.flip(pixels, axis)


@contextlib.contextmanager
def _as_refusal(damage: str = "") -> Iterator[None]:
    try:
        yield
    except Refusal:
        raise
    except MemoryError as error:
        raise Refusal(
            "image_too_large", "There is not enough memory to decode the image. Scale it down."
        ) from error
    except Exception as error:  # Decoders raise errors of many types on damaged files.
        cause = str(error).strip()
        raise (
            unsupported(cause) if _NO_CODEC.search(cause) else damaged(damage or cause)
        ) from error


def _open_tiff(data: bytes, max_pixels: int) -> OpenedImage:
    from fusedet.vision.tiff import Tiff  # tifffile is slow to import.

    tiff = Tiff(data, max_pixels)
    if not tiff.needs_pillow:
        return OpenedImage(
            tiff.budget_pixels, lambda: apply_orientation(tiff.decode(), tiff.orientation)
        )
    file = LimitedFile(data, MAX_METADATA_BYTES)
    try:
        image = Image.open(file, formats=["TIFF"])
    except UnidentifiedImageError as error:
        raise unsupported(tiff.kind) from error
    check_size(*image.size, max_pixels)
    file.remaining += len(data) + tiff.unpacked_bytes  # More tags are read after the pixels.
    return OpenedImage(tiff.budget_pixels, functools.partial(_read_in_pillow, image, data))


class _Jpeg(JpegImagePlugin.JpegImageFile):
    def getexif(self) -> Image.Exif:
        """Pillow would copy every value of the EXIF as it opens the file, to find its DPI."""
        return Image.Exif()


def _open_in_pillow(data: bytes, max_pixels: int) -> OpenedImage:
    data, xmp = strip_metadata(data, max_pixels)
    file = LimitedFile(data, MAX_METADATA_BYTES)
    if data[8:12] == b"WEBP" or data[4:8] == b"ftyp":  # These are read in one piece.
        file.lift_limit()
    if data.startswith(_JPEG):
        image: Image.Image = _Jpeg(file)
        check_size(*image.size, max_pixels, MAX_JPEG_SIDE)
    else:
        image = _identify(file, data)
        check_size(*image.size, max_pixels)
    file.lift_limit()
    if xmp:
        image.info["xmp"] = xmp
    return OpenedImage(image.width * image.height, functools.partial(_read_in_pillow, image, data))


def _identify(file: LimitedFile, data: bytes) -> Image.Image:
    # Text can start with "BM" too, but a real BMP has a small header length after it.
    is_text = data.startswith(b"BM") and data[16:18].strip(b"\0")
    try:
        return Image.open(file, formats=() if is_text else _OTHER_FORMATS)
    except UnidentifiedImageError as error:
        if data.startswith((_PNG, b"GIF8")) or data[8:12] in _BRANDS:
            raise damaged("its header cannot be read") from error
        raise Refusal(
            "not_an_image",
            "The bytes are not an image. Send JPEG, PNG, WebP, BMP, TIFF, GIF, AVIF or HEIC.",
        ) from error


def _read_in_pillow(image: Image.Image, data: bytes) -> np.ndarray:
    with contextlib.closing(image):
        image.load()
        if image.mode.startswith(("I", "F")):  # Pillow would clip these, and not scale them.
            pixels = grey_to_rgb(to_8_bits(np.asarray(image)))
        else:
            pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
        if image.format == "PNG" and data[24] == 16 and pixels.max() < DIMMEST_16_BITS >> 8:
            _check_dim_png(data)
        return apply_orientation(pixels, _orientation(image))


def _check_dim_png(data: bytes) -> None:
    """Refuses a 16-bit PNG with an ambiguous range. Pillow keeps only the high bytes."""
    flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
    if (levels := cv2.imdecode(np.frombuffer(data, np.uint8), flags)) is not None:
        to_8_bits(levels)


def _orientation(image: Image.Image) -> int:
    """The orientation from EXIF, or else from XMP. Pillow has already rotated a TIFF."""
    if image.format == "TIFF":
        return 1
    info = image.info
    try:
        exif = info.get("exif") or bytes.fromhex(
            info.get("Raw profile type exif", "").split("\n", 3)[-1]
        )
    except ValueError:  # Viewers show an image with broken EXIF as it is stored.
        exif = b""
    if orientation := exif_orientation(exif.removeprefix(b"Exif\0\0"), 0):
        return orientation
    in_xmp = _XMP_ORIENTATION.search(info.get("xmp") or b"")
    return int(in_xmp[1]) if in_xmp else 1
