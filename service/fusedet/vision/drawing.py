"""Draws boxes and labels on an image, in proportion to its size."""

import colorsys
import functools
import io
import logging
import math
import threading
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np
from PIL import Image, ImageDraw

from fusedet.core.errors import Refusal, quoted
from fusedet.vision.fonts import Font, Run, load_font, split_by_font, why_not_drawn
from fusedet.vision.limits import MAX_JPEG_SIDE

_log = logging.getLogger(__name__)
_MIN_FONT_SIZE, _MAX_CACHED_FONT_SIZE = 12, 32
_THICK_FRAME = 8
_LAST_CYRILLIC = "\u052f"


def class_colour(class_id: int) -> tuple[int, int, int]:
    """A light colour, so that black text is readable on it. boxes.js has the same formula."""
    red, green, blue = colorsys.hls_to_rgb((class_id * 137.5 + 100) % 360 / 360, 0.7, 0.95)
    return round(red * 255), round(green * 255), round(blue * 255)


def draw_detections(
    pixels: np.ndarray,
    detections: Iterable[tuple[int, str, float, Any]],
    track_ids: np.ndarray | None = None,
    oriented: np.ndarray | None = None,
) -> Image.Image:
    """Each detection is a class id, its name, a confidence and corners. The best comes first.

    `oriented` holds four corners for each, to draw in place of its upright box.
    """
    image = Image.fromarray(pixels)
    size = max(round(math.sqrt(image.width * image.height) / 45), _MIN_FONT_SIZE)
    draw, best_last = ImageDraw.Draw(image), list(detections)[::-1]
    render = _render_text_cached if size <= _MAX_CACHED_FONT_SIZE else _render_text
    digits_font = _label("#0.123456789", 0)[0][1]
    for at, (class_id, _, _, (x1, y1, x2, y2)) in enumerate(best_last, 1):
        colour, thickness = class_colour(class_id), max(size // 7, 2)
        if oriented is None:
            _draw_frame(draw, (x1, y1, max(x2 - 1, x1), max(y2 - 1, y1)), colour, thickness)
        else:  # One side twice, so that the first corner is joined too.
            ring = oriented[-at, [0, 1, 2, 3, 0, 1]].ravel().tolist()
            draw.line(ring, colour, thickness, "curve")
    for at, (class_id, class_name, confidence, (x1, y1, _, _)) in enumerate(best_last, 1):
        if oriented is not None:  # The label goes on the highest corner.
            x1, y1 = oriented[-at, oriented[-at, :, 1].argmin()].tolist()
        name = render(_label(class_name, class_id), size)
        number = f"{confidence:.2f}" if track_ids is None else f"#{track_ids[-at]}"
        score = render(((number, digits_font),), size)
        width, height = name.width + score.width, name.height
        left = max(min(x1, image.width - width), 0)
        top = y1 - height if y1 >= height else max(min(y1, image.height - height), 0)
        draw.rectangle((left, top, left + width, top + height), class_colour(class_id))
        draw.bitmap((left, top), name, "black")
        draw.bitmap((left + name.width, top), score, "black")
    return image


def _draw_frame(
    draw: ImageDraw.ImageDraw, box: Sequence[float], colour: tuple[int, int, int], thickness: int
) -> None:
    """Pillow draws a frame's sides a column at a time, which takes seconds on a huge image."""
    left, top, right, bottom = map(int, box)
    if thickness < _THICK_FRAME or min(right - left, bottom - top) <= 2 * thickness:
        draw.rectangle(box, None, colour, thickness)
        return
    for x in left, right - thickness + 1:
        draw.rectangle((x, top, x + thickness - 1, bottom), colour)
    for y in top, bottom - thickness + 1:
        draw.rectangle((left, y, right, y + thickness - 1), colour)


def encode_image(image: Image.Image, kind: Literal["jpeg", "png"]) -> bytes:
    if kind == "jpeg" and max(image.size) > MAX_JPEG_SIDE:
        raise Refusal("image_too_large", "A JPEG cannot be this long. Ask for format=png.")
    file = io.BytesIO()
    # Full chroma keeps small coloured labels sharp.
    image.save(file, kind, quality=90, subsampling=0, compress_level=1)
    return file.getvalue()


def _render_text(runs: tuple[Run, ...], size: int) -> Image.Image:
    """Renders text as a mask with a margin."""
    fonts, gap = [_font(file, size, threading.get_ident()) for _, file in runs], max(size // 6, 2)
    lengths = [font.getlength(text) for font, (text, _) in zip(fonts, runs, strict=True)]
    mask = Image.new("L", (round(sum(lengths)) + 2 * gap, size + 2 * gap))
    draw, left = ImageDraw.Draw(mask), float(gap)
    for font, (text, _), length in zip(fonts, runs, lengths, strict=True):
        middle = mask.height / 2
        if max(text) > _LAST_CYRILLIC:  # Scripts beyond Cyrillic may be much taller.
            _, top, _, bottom = font.getbbox(text, anchor="lm")
            middle = max(min(middle, mask.height - bottom), -top)
        draw.text((left, middle), text, 255, font, anchor="lm")
        left += length
    return mask


# Rendering the text would be most of the work on a small image.
_render_text_cached = functools.lru_cache(2048)(_render_text)


@functools.lru_cache(128)
def _font(file: str, size: int, _thread: int) -> Font:
    """Cached for each thread, since threads cannot share a FreeType face."""
    return load_font(file, size)


@functools.cache
def _label(name: str, class_id: int) -> tuple[Run, ...]:
    """The text to draw: the name, or the name without accents, or else the class id."""
    text = unicodedata.normalize("NFC", " ".join(name.split()))[:60]
    bare = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    if text and (runs := split_by_font(text) or split_by_font(bare)):
        return tuple(runs)
    if text:
        _log.warning(
            "The label %s is drawn as 'class %d'. %s", quoted(name), class_id, why_not_drawn(text)
        )
    return _label(f"class {class_id}", class_id)
