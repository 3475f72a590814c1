import io
import struct
import zlib

import numpy as np
import tifffile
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


def tiff(levels, tags=None, **options):
    """`tags` are written over afterwards, so that the header can claim what the data is not."""
    if levels.ndim == 3:
        options = {"photometric": "rgb", "planarconfig": "contig", **options}
    tifffile.imwrite(file := io.BytesIO(), levels, **options)
    file.seek(0)
    with tifffile.TiffFile(file) as written:
        for name, value in (tags or {}).items():
            written.pages.first.tags[name].overwrite(value, dtype="I")
    return file.getvalue()


def png_chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def claiming(kind, width, height):
    """A small file whose header gives this size."""
    if kind == "TIFF":
        return tiff(noise(8, 8), {"ImageWidth": width, "ImageLength": height})
    options = {"disposal": 2, "exif": with_orientation(1)}
    file = bytearray(encode(noise(8, 8), kind, **options))
    if kind == "PNG":
        file[8:33] = png_chunk(b"IHDR", struct.pack(">II", width, height) + file[24:29])
    elif kind == "JPEG":
        struct.pack_into(">HH", file, file.index(b"\xff\xc0") + 5, height, width)
    elif kind == "BMP":
        struct.pack_into("<ii", file, 18, width, height)
    elif kind == "GIF":
        struct.pack_into("<HH", file, file.index(b",\0\0\0\0\x08\0\x08\0") + 5, width, height)
    elif kind == "WEBP":
        file[24:30] = b"".join((side - 1).to_bytes(3, "little") for side in (width, height))
    else:
        struct.pack_into(">II", file, file.index(b"ispe") + 8, width, height)
    return bytes(file)
