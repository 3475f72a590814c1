"""The limits on an image file, and the refusals that its decoders share."""

import io
import math

from fusedet.core.errors import Refusal

MAX_MEGAPIXELS, MAX_TILES = 120, 64  # per image; a server's options can change them
# Each row costs memory of its own, so a thin image takes far more than its pixels suggest.
MAX_SIDE = 100_000
MAX_JPEG_SIDE = 65_500  # libjpeg's limit
MAX_GPU_JPEG_SIDE = 16384  # nvJPEG's limit
MAX_METADATA_BYTES = 64 << 20
MAX_CHUNKS = 500_000  # also blocks, strips or tiles, since Python code loops over them
_MIN_READ = 64


def check_size(width: int, height: int, max_pixels: int, max_side: int = MAX_SIDE) -> None:
    if width * height > max_pixels:
        raise Refusal(
            "image_too_large",
            f"The image is {width} x {height}, over {max_pixels / 1e6:g} "
            "megapixels (on a server, --max-megapixels). Scale it down.",
        )
    if max(width, height) > max_side:
        raise Refusal(
            "image_too_large",
            f"The image is {width} x {height}, and a side may have at most {max_side:,} pixels. "
            "Scale it down, or cut it into parts.",
        )


def too_much_metadata(max_bytes: int = MAX_METADATA_BYTES) -> Refusal:
    return Refusal(
        "image_too_large",
        f"The image's metadata unpacks to over {max_bytes >> 20} MB. Save it without metadata.",
    )


def too_many_chunks(name: str) -> Refusal:
    return Refusal(
        "image_too_large",
        f"The image is stored in over {MAX_CHUNKS:,} {name}. Save it again, with larger ones.",
    )


def damaged(cause: str) -> Refusal:
    return Refusal(
        "damaged_image", f"The image is damaged or cut short ({cause}). Send the whole file."
    )


def unsupported(cause: str) -> Refusal:
    return Refusal(
        "not_an_image",
        f"This kind of image is not supported ({cause}). Save it as an 8-bit RGB PNG or JPEG.",
    )


class LimitedFile(io.BytesIO):
    """Bounds what a parser reads, since many tags can all point at the same bytes."""

    def __init__(self, data: bytes, max_bytes: int) -> None:
        super().__init__(data)
        self._max_bytes = max_bytes
        self.remaining: float = max_bytes

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        self.remaining -= max(len(data), _MIN_READ)
        if self.remaining < 0:
            raise too_much_metadata(self._max_bytes)
        return data

    def lift_limit(self) -> None:
        self.remaining = math.inf
