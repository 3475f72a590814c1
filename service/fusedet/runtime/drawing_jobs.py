"""A job that draws on a JPEG, in place of an inference. Its output is the new JPEG.

Its bytes are a header, the marks, their masks, and then the file.
"""

import ctypes
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fusedet.spec.model import ModelKey
from fusedet.tasks.base import ModelInput
from fusedet.vision.geometry import Placement
from fusedet.vision.jpeg import PlainJpeg

if TYPE_CHECKING:
    from fusedet.vision.drawing import Mark

# Such jobs are queued and batched as if for a model with this key and id.
DRAWING, DRAWING_ID = ModelKey("", "detect"), 0xFFFF
MAX_PIXELS, MAX_MARK_BYTES = 3840 * 2160, 2 << 20
_MAX_WORK = 1 << 31  # A mark may cover every pixel.
_HEADER = struct.Struct("<II")  # the number of marks, and their bytes with the masks'
MARK = struct.Struct("<4i3Bxi")


class PackedMarks(NamedTuple):
    address: int
    size: int
    number: int


def pack_drawing(jpeg: PlainJpeg, marks: Sequence["Mark"]) -> ModelInput | None:
    """None if there is too much to draw."""
    records, masks, size = [], [], len(marks) * MARK.size
    for mark in marks:
        records.append(MARK.pack(*mark[:4], *mark.colour, size if mark.mask else -1))
        if mark.mask:
            masks.append(mark.mask.tobytes())
            size += len(masks[-1])
    if size > MAX_MARK_BYTES or len(marks) * jpeg.width * jpeg.height > _MAX_WORK:
        return None
    parts = b"".join([_HEADER.pack(len(marks), size), *records, *masks]), *jpeg.parts
    whole = Placement(jpeg.width, jpeg.height, jpeg.width, jpeg.height, 0, 0)
    return ModelInput(parts, sum(map(len, parts)), whole, jpeg.orientation)


def unpack_drawings(jobs: np.ndarray) -> tuple[np.ndarray, list[PackedMarks]]:
    """Returns the records of the JPEGs alone, and each one's marks."""
    files, marks = jobs.copy(), []
    for address in jobs["address"].tolist():
        number, size = _HEADER.unpack(ctypes.string_at(address, _HEADER.size))
        marks.append(PackedMarks(address + _HEADER.size, size, number))
    skipped = np.array([_HEADER.size + each.size for each in marks], np.uint32)
    files["address"] += skipped
    files["size"] -= skipped
    return files, marks
