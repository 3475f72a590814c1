"""Checks sizes and takes out metadata that Pillow would act on while it opens a file.

Pillow fills an animation's canvas, unpacks text and copies every EXIF value before it reports a
size, so a small file could take gigabytes before any limit applied.
"""

import re
import struct
import zlib

from PIL import PngImagePlugin

from fusedet.vision.limits import (
    MAX_CHUNKS,
    MAX_METADATA_BYTES,
    MAX_SIDE,
    check_size,
    too_many_chunks,
    too_much_metadata,
)

_PNG_METADATA = (b"tEXt", b"zTXt", b"iTXt", b"iCCP")
_MAX_DEFLATE_RATIO = 1032
_GIF_EXTENSION, _GIF_FRAME, _GIF_CONTROL = 0x21, 0x2C, 0xF9
_MAX_AVIF_SIDE = 32_768  # libavif's limit
_HEIF_SIZE = re.compile(rb"\0\0\0\x14ispe\0{4}(.{8})", re.DOTALL)
_HEIF_EXIF_ITEM = re.compile(rb"(infe(?:\x02.{7}|\x03.{9}))Exif", re.DOTALL)


def strip_metadata(data: bytes, max_pixels: int) -> tuple[bytes, bytes]:
    """Returns the file to give Pillow, and any XMP removed from it (for the orientation)."""
    if data.startswith(b"\x89PNG"):
        return _strip_png(data, max_pixels)
    if data.startswith(b"GIF8"):
        return _strip_gif(data, max_pixels), b""
    if data[4:8] == b"ftyp":
        return _strip_heif(data, max_pixels), b""
    if data[8:16] == b"WEBPVP8X":
        width, height = (int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27))
        check_size(width, height, max_pixels)
    return data, b""


def _strip_png(data: bytes, max_pixels: int) -> tuple[bytes, bytes]:
    view, kept, xmp = memoryview(data), [], b""
    start, at, remaining = 0, 8, MAX_METADATA_BYTES
    for _ in range(MAX_CHUNKS):
        kind, end = data[at + 4 : at + 8], at + 12 + int.from_bytes(data[at : at + 4], "big")
        if end > len(data) or kind == b"IEND" or not kind.isalpha():
            break
        if kind == b"IHDR" and end >= at + 20:
            width, height = struct.unpack_from(">II", data, at + 8)
            check_size(width, height, max_pixels)
        elif kind in _PNG_METADATA:
            keyword, _, body = data[at + 8 : end - 4].partition(b"\0")
            try:
                text = _png_text(kind, body, remaining + 1)
                remaining -= len(text)
            except zlib.error:  # Viewers ignore it, but the attempt counts against the limit.
                text, remaining = b"", max(remaining - _MAX_DEFLATE_RATIO * len(body), 0)
            if remaining < 0:
                raise too_much_metadata()
            if keyword == b"XML:com.adobe.xmp":
                xmp = text
            # ImageMagick stores EXIF as text.
            if not (keyword.endswith(b"exif") and 0 < len(text) < PngImagePlugin.MAX_TEXT_CHUNK):
                kept.append(view[start:at])
                start = end
        at = end
    else:
        raise too_many_chunks("chunks")
    return b"".join([*kept, view[start:]]) if kept else data, xmp


def _png_text(kind: bytes, body: bytes, max_bytes: int) -> bytes:
    if kind == b"iTXt":
        is_compressed, text = body.startswith(b"\1"), body[2:].split(b"\0", 2)[-1]
    else:
        is_compressed, text = (False, body) if kind == b"tEXt" else (True, body[1:])
    return zlib.decompressobj().decompress(text, max_bytes) if is_compressed else text


def _strip_gif(data: bytes, max_pixels: int) -> bytes:
    """Removes every extension before the first frame, except that frame's control block."""
    if len(data) < 13:
        return data
    width, height, flags = struct.unpack_from("<HHB", data, 6)
    first = start = at = 13 + (6 << (flags & 7) if flags & 0x80 else 0)
    control, in_extension = b"", False
    for _ in range(MAX_CHUNKS):
        if at + 9 > len(data):
            return data[:first]
        if in_extension:
            at, in_extension = at + 1 + data[at], data[at] != 0
            if not in_extension and data[start + 1] == _GIF_CONTROL:
                control = data[start:at]
        elif data[at] == _GIF_EXTENSION:
            start, at, in_extension = at, at + 2, True
        elif data[at] == _GIF_FRAME:  # It may reach past the canvas, which then grows.
            left, top, frame_width, frame_height = struct.unpack_from("<4H", data, at + 1)
            check_size(max(width, left + frame_width), max(height, top + frame_height), max_pixels)
            return data[:first] + control + data[at:]
        else:
            at += 1
    raise too_many_chunks("blocks")


def _strip_heif(data: bytes, max_pixels: int) -> bytes:
    """Hides the EXIF item, since AVIF and HEIC keep the orientation in their own boxes."""
    at = int.from_bytes(data[:4], "big")
    if data[at + 4 : at + 8] != b"meta":
        return data
    end = at + int.from_bytes(data[at : at + 4], "big")
    max_side = _MAX_AVIF_SIDE if data[8:11] == b"avi" else MAX_SIDE
    for size in _HEIF_SIZE.finditer(data, at, end):
        width, height = struct.unpack(">II", size[1])
        check_size(width, height, max_pixels, max_side)
    return _HEIF_EXIF_ITEM.sub(rb"\1skip", data[:end]) + data[end:]
