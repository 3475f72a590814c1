"""Reads a TIFF's first page with tifffile, since Pillow misreads high bit depths and planes."""

import logging
import math
import weakref

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from fusedet.core.errors import Refusal
from fusedet.vision.levels import grey_to_rgb, to_8_bits
from fusedet.vision.limits import (
    MAX_CHUNKS,
    LimitedFile,
    check_size,
    damaged,
    too_many_chunks,
    unsupported,
)

_MAX_TAG_BYTES = 16 << 20  # Parsed into Python numbers, tags take many times this.
_BYTES_PER_PIXEL = 8  # as in 16-bit RGBA
_GREYS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
# These unpack into a buffer of the strip's size. Image codecs would use the size in their data.
_BOUNDED = (
    COMPRESSION.NONE,
    COMPRESSION.LZW,
    COMPRESSION.ADOBE_DEFLATE,
    COMPRESSION.DEFLATE,
    COMPRESSION.PACKBITS,
    COMPRESSION.LZMA,
    COMPRESSION.ZSTD,
)
_IN_PILLOW = (
    *_BOUNDED,
    COMPRESSION.CCITTRLE,
    COMPRESSION.CCITT_T4,
    COMPRESSION.CCITT_T6,
    COMPRESSION.OJPEG,
    COMPRESSION.JPEG,
    COMPRESSION.THUNDERSCAN,
)

# Serious problems reach the caller as a Refusal.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


class Tiff:
    """A TIFF's first page. The constructor reads its tags and checks the limits."""

    def __init__(self, data: bytes, max_pixels: int) -> None:
        self._file = LimitedFile(data, _MAX_TAG_BYTES)
        # tifffile's objects form a cycle, which would hold the file until the next collection.
        weakref.finalize(self, self._file.close)
        # With these flags set, tifffile would read every page of a microscope's file.
        tiff = tifffile.TiffFile(self._file, is_lsm=False, is_ndpi=False, is_scanimage=False)
        if not tiff.pages:
            raise damaged("its header cannot be read")
        page = self._page = tiff.pages.first
        self.size = self.width, self.height = int(page.imagewidth), int(page.imagelength)
        if not (self.width and self.height):
            raise damaged("its header gives no size")
        check_size(self.width, self.height, max_pixels)
        self.unpacked_bytes = self._check_unpacked_size(max_pixels)
        self._check_data(len(data))
        self._check_kind()
        orientation = page.tags.valueof("Orientation")
        self.orientation = int(orientation) if isinstance(orientation, int) else 1

    @property
    def budget_pixels(self) -> int:
        return max(self.width * self.height, self.unpacked_bytes // _BYTES_PER_PIXEL)

    @property
    def needs_pillow(self) -> bool:
        """True for palettes, CMYK, fax and JPEG compression, and premultiplied alpha."""
        page = self._page
        return (
            page.photometric not in (*_GREYS, PHOTOMETRIC.RGB)
            or page.compression not in _BOUNDED
            or not isinstance(page.bitspersample, int)
            or page.bitspersample < 8
            or (page.bitspersample == 8 and page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,))
        )

    @property
    def kind(self) -> str:
        page = self._page
        return (
            f"a TIFF of {page.samplesperpixel} x {page.bitspersample} bits a pixel, with "
            f"{_name(page.photometric)} colours and {_name(page.compression)} compression"
        )

    def decode(self) -> np.ndarray:
        """Decodes to 8-bit RGB, without applying the orientation."""
        page = self._page
        self._file.lift_limit()
        stored = page.asarray(squeeze=False, maxworkers=1, buffersize=1 << 24)[:, 0]
        bands = np.moveaxis(stored[..., 0], 0, -1) if len(stored) > 1 else stored[0]
        levels = bands[..., 0] if self._colour_bands() == 1 else bands[..., :3]
        if levels.dtype.kind == "f" and (no_data := page.tags.valueof("GDAL_NODATA")):
            levels[levels == float(no_data.replace(",", "."))] = 0
        pixels = np.ascontiguousarray(to_8_bits(levels, page.bitspersample))
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            pixels = ~pixels
        return grey_to_rgb(pixels) if pixels.ndim == 2 else pixels

    def _colour_bands(self) -> int:
        """The number of colour bands. GDAL tags RGB as grey with extra bands unless it is 8-bit."""
        page = self._page
        if page.photometric == PHOTOMETRIC.RGB:
            return min(page.samplesperpixel, 3)
        return page.samplesperpixel - sum(each in _ALPHAS for each in page.extrasamples)

    def _check_unpacked_size(self, max_pixels: int) -> int:
        """Checks and returns the unpacked size. Tiles count in full, even outside the image."""
        page = self._page
        samples = math.prod(page.chunks) * math.prod(page.chunked) if page.is_tiled else page.size
        unpacked = samples * (page.dtype.itemsize if page.dtype else 1)
        if unpacked > (max_bytes := max_pixels * _BYTES_PER_PIXEL):
            raise Refusal(
                "image_too_large",
                f"The TIFF's tiles and bands unpack to {unpacked / 1e6:,.0f} MB, over "
                f"{max_bytes / 1e6:g} MB (on a server, by --max-megapixels). Scale it down, or "
                "save it with fewer bands or smaller tiles.",
            )
        if page.tilewidth * page.tilelength > max_pixels:
            raise Refusal(
                "image_too_large",
                f"The TIFF's tiles are {page.tilewidth} x {page.tilelength}, over "
                f"{max_pixels / 1e6:g} megapixels. Save it with smaller tiles.",
            )
        if math.prod(page.chunked) > MAX_CHUNKS:
            raise too_many_chunks("strips or tiles")
        return unpacked

    def _check_data(self, file_bytes: int) -> None:
        """Refuses a file with missing strips, which tifffile would leave black."""
        page = self._page
        starts, lengths = page.dataoffsets, page.databytecounts
        if page.compression == COMPRESSION.OJPEG:  # libtiff repairs its often wrong tags.
            return
        if min(len(starts), len(lengths)) < math.prod(page.chunked):
            raise damaged("some of its strips or tiles are not listed")
        if any(start >= file_bytes for start in starts):
            raise damaged("its data ends early")
        if sum(lengths) > file_bytes + 2 * self.unpacked_bytes:
            raise damaged("its strips or tiles are longer than the file")

    def _check_kind(self) -> None:
        page = self._page
        if page.imagedepth > 1:
            raise unsupported("a TIFF that holds a volume")
        if page.compression not in _IN_PILLOW or page.dtype is None or page.dtype.kind == "c":
            raise unsupported(self.kind)
        is_deep_planar = page.shaped[0] > 1 and page.dtype.itemsize > 1
        is_rgb_as_grey = page.photometric in _GREYS and self._colour_bands() == 3
        if self.needs_pillow and (is_deep_planar or is_rgb_as_grey):  # Pillow misreads these.
            raise unsupported(self.kind)
        if page.photometric in (*_GREYS, PHOTOMETRIC.RGB) and self._colour_bands() not in (1, 3):
            raise Refusal(
                "not_an_image",
                f"The TIFF's colours are ambiguous: it has {page.samplesperpixel} bands, and does "
                "not say which are red, green and blue. Save those three alone, or one grey band.",
            )


def _name(code: int) -> str:
    return str(getattr(code, "name", code))
