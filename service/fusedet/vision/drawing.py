"""Draws boxes and labels on an image, in proportion to its size."""

import colorsys
import functools
import io
import logging
import math
import threading
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from fusedet.core.errors import Refusal, quoted
from fusedet.vision.fonts import Font, Run, load_font, split_by_font, why_not_drawn
from fusedet.vision.jpeg import DRAWN_JPEG_QUALITY
from fusedet.vision.limits import MAX_JPEG_SIDE

_log = logging.getLogger(__name__)
_MIN_FONT_SIZE, _MAX_CACHED_FONT_SIZE = 12, 32
_LAST_CYRILLIC = "\u052f"
_BLACK = 0, 0, 0
_Colour = tuple[int, int, int]
_Detection = tuple[int, str, float, Any]


class Mark(NamedTuple):
    """A rectangle of one colour. `right` and `bottom` lie just outside it."""

    left: int
    top: int
    right: int
    bottom: int
    colour: _Colour
    mask: Image.Image | None = None  # each pixel's opacity, if it is not solid


@functools.lru_cache(1024)
def class_colour(class_id: int) -> _Colour:
    """A light colour, so that black text is readable on it. boxes.js has the same formula."""
    red, green, blue = colorsys.hls_to_rgb((class_id * 137.5 + 100) % 360 / 360, 0.7, 0.95)
    return round(red * 255), round(green * 255), round(blue * 255)


def draw_detections(
    pixels: np.ndarray,
    detections: Iterable[_Detection],
    track_ids: np.ndarray | None = None,
    oriented: np.ndarray | None = None,
) -> Image.Image:
    """Each detection is a class id, its name, a confidence and corners. The best comes first.

    `oriented` holds four corners for each, to draw in place of its upright box.
    """
    image, detections = Image.fromarray(pixels), list(detections)
    draw, thickness = ImageDraw.Draw(image), _thickness(_font_size(*image.size))
    if oriented is not None:
        for (class_id, *_), corners in zip(detections[::-1], oriented[::-1], strict=True):
            ring = corners[[0, 1, 2, 3, 0, 1]]  # One side twice, to join the first corner too.
            draw.line(ring.ravel().tolist(), class_colour(class_id), thickness, "curve")
    for left, top, right, bottom, colour, mask in lay_out(
        image.size, detections, track_ids, oriented
    ):
        if mask:
            draw.bitmap((left, top), mask, colour)
        else:
            draw.rectangle((left, top, right - 1, bottom - 1), colour)
    return image


def lay_out(
    image_size: tuple[int, int],
    detections: Iterable[_Detection],
    track_ids: np.ndarray | None = None,
    oriented: np.ndarray | None = None,
) -> list[Mark]:
    """The upright frames and the labels of `draw_detections`. The last mark is on top."""
    (image_width, image_height), size = image_size, _font_size(*image_size)
    render = _render_text_cached if size <= _MAX_CACHED_FONT_SIZE else _render_text
    digits_font, frames, labels = _label("#0.123456789", 0)[0][1], list[Mark](), list[Mark]()
    for at, (class_id, class_name, confidence, box) in enumerate(list(detections)[::-1], 1):
        colour, (x, y, *_) = class_colour(class_id), box
        if oriented is None:
            frames += _frame(box, colour, _thickness(size))
        else:  # The label goes on the highest corner.
            x, y = oriented[-at, oriented[-at, :, 1].argmin()].tolist()
        name = render(_label(class_name, class_id), size)
        number = f"{confidence:.2f}" if track_ids is None else f"#{track_ids[-at]}"
        score = render(((number, digits_font),), size)
        width, height = name.width + score.width, name.height
        left = int(max(min(x, image_width - width), 0))
        top = int(y - height if y >= height else max(min(y, image_height - height), 0))
        middle, right, bottom = left + name.width, left + width, top + height
        labels += (
            Mark(left, top, right + 1, bottom + 1, colour),
            Mark(left, top, middle, bottom, _BLACK, name),
            Mark(middle, top, right, bottom, _BLACK, score),
        )
    return frames + labels


def _font_size(width: int, height: int) -> int:
    return max(round(math.sqrt(width * height) / 45), _MIN_FONT_SIZE)


def _thickness(font_size: int) -> int:
    return max(font_size // 7, 2)


def _frame(box: Sequence[float], colour: _Colour, thickness: int) -> Iterable[Mark]:
    left, top, right, bottom = map(int, box)
    right, bottom = max(right, left + thickness), max(bottom, top + thickness)
    return (
        Mark(left, top, left + thickness, bottom, colour),
        Mark(right - thickness, top, right, bottom, colour),
        Mark(left, top, right, top + thickness, colour),
        Mark(left, bottom - thickness, right, bottom, colour),
    )


def encode_image(image: Image.Image, kind: Literal["jpeg", "png"]) -> bytes:
    if kind == "jpeg" and max(image.size) > MAX_JPEG_SIDE:
        raise Refusal("image_too_large", "A JPEG cannot be this long. Ask for format=png.")
    file = io.BytesIO()
    # Full chroma keeps small coloured labels sharp.
    image.save(file, kind, quality=DRAWN_JPEG_QUALITY, subsampling=0, compress_level=1)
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
