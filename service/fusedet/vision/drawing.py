"""Draws boxes and labels on a picture, in proportion to its size."""

import colorsys
import functools
import io
import math
import threading
import unicodedata
from collections.abc import Sequence
from typing import Literal

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fusedet.errors import Refusal

_SMALLEST_TEXT, _LONGEST_JPEG_SIDE = 12, 65_500
_LARGEST_KEPT_TEXT = 32
_FONT = "DejaVuSans.ttf"  # which has far more letters than Pillow's own


def class_colour(class_id: int) -> tuple[int, int, int]:
    """Light, for black text. The page's script has the same formula."""
    red, green, blue = colorsys.hls_to_rgb((class_id * 137.5 + 100) % 360 / 360, 0.7, 0.95)
    return round(red * 255), round(green * 255), round(blue * 255)


def draw_detections(pixels: np.ndarray, rows: np.ndarray, names: Sequence[str]) -> Image.Image:
    picture = Image.fromarray(pixels)
    size = max(round(math.sqrt(picture.width * picture.height) / 45), _SMALLEST_TEXT)
    pen, best_last = ImageDraw.Draw(picture), rows[::-1].tolist()
    is_full = _font(size, threading.get_ident())[1]
    lettering = _kept_lettering if size <= _LARGEST_KEPT_TEXT else _lettering
    for x1, y1, x2, y2, _, kind in best_last:
        box = x1, y1, max(x2 - 1, x1), max(y2 - 1, y1)
        pen.rectangle(box, outline=class_colour(int(kind)), width=max(size // 7, 2))
    for x1, y1, _, _, confidence, kind in best_last:
        name = lettering(_printable(names[int(kind)], int(kind), is_full), size)
        score = lettering(f"{confidence:.2f}", size)
        width, height = name.width + score.width, name.height
        left = max(min(x1, picture.width - width), 0)
        top = y1 - height if y1 >= height else max(min(y1, picture.height - height), 0)
        pen.rectangle((left, top, left + width, top + height), class_colour(int(kind)))
        pen.bitmap((left, top), name, "black")
        pen.bitmap((left + name.width, top), score, "black")
    return picture


def encode_picture(picture: Image.Image, kind: Literal["jpeg", "png"]) -> bytes:
    if kind == "jpeg" and max(picture.size) > _LONGEST_JPEG_SIDE:
        raise Refusal("image_too_large", "A JPEG cannot be this long. Ask for format=png.")
    file = io.BytesIO()
    # Full chroma keeps small coloured labels sharp.
    picture.save(file, kind, quality=90, subsampling=0, compress_level=1)
    return file.getvalue()


def _lettering(text: str, size: int) -> Image.Image:
    """A mask, with a margin."""
    font, gap = _font(size, threading.get_ident())[0], max(size // 6, 2)
    mask = Image.new("L", (round(font.getlength(text)) + 2 * gap, size + 2 * gap))
    ImageDraw.Draw(mask).text((gap, mask.height / 2), text, 255, font, anchor="lm")
    return mask


# Setting the text would be most of the work on a small picture.
_kept_lettering = functools.lru_cache(2048)(_lettering)


@functools.lru_cache(64)
def _font(size: int, _thread: int) -> tuple[ImageFont.FreeTypeFont | ImageFont.ImageFont, bool]:
    """One for each thread, since FreeType's faces cannot be shared."""
    try:
        return ImageFont.truetype(_FONT, size), True
    except OSError:
        return ImageFont.load_default(size), False


def _printable(name: str, class_id: int, is_full_font: bool) -> str:
    text = " ".join(name.split())[:60]
    if not is_full_font:
        text = "".join(
            c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c)
        )
    # DejaVu covers Latin, Greek and Cyrillic.
    last_letter = "\u052f" if is_full_font else "~"
    return text if text and max(text) <= last_letter else f"class {class_id}"
