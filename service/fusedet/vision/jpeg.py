"""Recognises the plain JPEGs that a hardware decoder may be given. The others go to libjpeg."""

import struct
from typing import NamedTuple

DRAWN_JPEG_QUALITY = 90  # of annotated images
_START, END = b"\xff\xd8", b"\xff\xd9"
BASELINE_FRAME, HUFFMAN, SCAN, QUANTISATION = 0xC0, 0xC4, 0xDA, 0xDB
_RESTART_INTERVAL, _EXIF, _ADOBE, _COMMENT = 0xDD, 0xE1, 0xEE, 0xFE
_FULL = 0x11  # sampling factors of 1 x 1
_LUMA_SAMPLINGS = (_FULL, 0x21, 0x22)  # 4:4:4, 4:2:2 and 4:2:0
_MAX_SEGMENTS = 256
_ORIENTATION_TAG = 0x0112


class PlainJpeg(NamedTuple):
    width: int  # upright
    height: int
    orientation: int
    parts: tuple[bytes, memoryview]  # Joined, they are the file without metadata or trailing bytes.


def read_plain_jpeg(data: bytes) -> PlainJpeg | None:
    """Parses a complete baseline JPEG, grey or YCbCr, with one scan. None for any other file."""
    if not data.startswith(_START):
        return None
    kept, seen, frame, orientation, at = [_START], set(), b"", 0, 2
    for _ in range(_MAX_SEGMENTS):
        if at + 4 > len(data) or data[at] != 0xFF:
            return None
        marker, end = data[at + 1], at + 2 + (data[at + 2] << 8 | data[at + 3])
        if not at + 4 <= end <= len(data):
            return None
        if marker == SCAN:
            break
        if marker in (HUFFMAN, QUANTISATION, _RESTART_INTERVAL):
            kept.append(data[at:end])
            seen.add(marker)
        elif marker == BASELINE_FRAME and not frame:
            kept.append(data[at:end])
            frame = data[at + 4 : end]
        elif marker == _EXIF and not orientation and data.startswith(b"Exif\0\0", at + 4):
            orientation = exif_orientation(data[at + 10 : end])
        elif not _is_metadata(marker, data[at + 15 : at + 16]):
            return None
        at = end
    else:
        return None
    if not (_is_plain_frame(frame) and {HUFFMAN, QUANTISATION} <= seen):
        return None
    if data[at + 4 : at + 5] != frame[5:6]:  # The components are in separate scans.
        return None
    last = len(data) - 2 if data.endswith(END) else data.find(END, end)
    if last <= end:
        return None
    height, width = struct.unpack_from(">HH", frame, 1)
    if orientation >= 5:
        width, height = height, width
    parts = b"".join(kept), memoryview(data)[at : last + 2]
    return PlainJpeg(width, height, orientation or 1, parts)


def _is_metadata(marker: int, adobe_transform: bytes) -> bool:
    if marker == _ADOBE:  # Unless it says YCbCr, it changes what the pixels mean.
        return adobe_transform == b"\x01"
    return 0xE0 <= marker <= 0xEF or marker == _COMMENT


def _is_plain_frame(frame: bytes) -> bool:
    if len(frame) < 9 or len(frame) != 6 + 3 * frame[5]:
        return False
    if frame[0] != 8 or b"\0\0" in (frame[1:3], frame[3:5]):
        return False
    names, (luma, *chroma) = frame[6::3], frame[7::3]
    if not chroma:
        return luma == _FULL
    return names != b"RGB" and luma in _LUMA_SAMPLINGS and chroma == [_FULL, _FULL]


def exif_orientation(tiff: bytes, default: int = 1) -> int:
    order = "<" if tiff.startswith(b"II") else ">"
    try:
        (directory,) = struct.unpack_from(f"{order}I", tiff, 4)
        (count,) = struct.unpack_from(f"{order}H", tiff, directory)
        for entry in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(f"{order}HH", tiff, entry)
            if tag == _ORIENTATION_TAG:
                (value,) = struct.unpack_from(order + ("I" if kind == 4 else "H"), tiff, entry + 8)
                return int(value) if 1 <= value <= 8 else 1
    except struct.error:
        pass  # Viewers show an image with broken EXIF as it is stored.
    return default
