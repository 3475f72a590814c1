"""The images that callers give: paths, bytes, arrays or PIL images."""

import io
import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, TypeGuard, Union

import numpy as np

from fusedet.core.errors import Refusal

if TYPE_CHECKING:
    import PIL.Image

Image = Union[str, os.PathLike[str], bytes, np.ndarray, "PIL.Image.Image"]
_FIRST_READ, _MAX_FILE_BYTES = 1 << 18, 1 << 30


def load_image(image: Image) -> bytes | np.ndarray:
    """A file's bytes, or RGB pixels."""
    if isinstance(image, np.ndarray):
        return _as_rgb(image)
    if _is_pil(image):
        return _from_pil(image)
    if isinstance(image, str | os.PathLike):
        data = _read_file(image)
    elif isinstance(image, bytes | bytearray | memoryview):
        data = bytes(image)
    else:
        raise TypeError(
            f"An image is a path, bytes, a PIL image or a NumPy array, not {type(image).__name__}."
        )
    if not data:
        raise Refusal("no_image", "The image is empty. Give its bytes.")
    return data


def own_copy(image: Image) -> Image:
    """A camera may fill the same array again, and a PIL image may be closed or moved on."""
    if _is_pil(image):
        with suppress(Refusal):  # It is raised again in its turn.
            return _from_pil(image)
    return image.copy() if isinstance(image, np.ndarray) else image


def _is_pil(image: object) -> TypeGuard["PIL.Image.Image"]:
    """Without importing Pillow: a caller who has such an image has done that."""
    return isinstance(image, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def _from_pil(image: "PIL.Image.Image") -> bytes | np.ndarray:
    """Upright, as its file would be."""
    from PIL.ImageOps import exif_transpose

    try:
        upright = exif_transpose(image)
        if not upright.mode.startswith(("I", "F")):
            return _as_rgb(np.asarray(upright.convert("RGB")))
        # Pillow would clip these levels, and the rules for a file's do not.
        upright.save(file := io.BytesIO(), "TIFF", compression="raw")
        return file.getvalue()
    except (OSError, ValueError, SyntaxError) as error:
        raise Refusal(
            "damaged_image", f"The PIL image cannot be read ({error}). Give an open, whole one."
        ) from error


def _read_file(path: str | os.PathLike[str]) -> bytes:
    """With fewer system calls than `open`: each hands the interpreter to another thread."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            size = os.fstat(descriptor).st_size
            if size > _MAX_FILE_BYTES:
                raise Refusal("image_too_large", "The file is over 1 GB. Give a smaller image.")
            parts = [os.read(descriptor, size or _FIRST_READ)]
            while len(parts[0]) != size and parts[-1]:  # A pipe has no size.
                parts.append(os.read(descriptor, _FIRST_READ))
            return b"".join(parts)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise Refusal("unreadable_file", f"Cannot read {path}: {error.strerror}.") from None


def _as_rgb(pixels: np.ndarray) -> np.ndarray:
    channels = pixels.shape[2:] or (1,)
    if (
        pixels.dtype != np.uint8
        or pixels.ndim < 2
        or not pixels.size
        or channels not in ((1,), (3,), (4,))
    ):
        raise Refusal(
            "not_an_image",
            f"The array is {pixels.dtype} {list(pixels.shape)}. Give uint8 [height, width, 3].",
        )
    pixels = np.atleast_3d(pixels)
    return np.ascontiguousarray(pixels.repeat(3, 2) if channels == (1,) else pixels[..., :3])
