"""An image or tensors to run, as a fixed-size record, so that a batch needs no loop over images."""

import ctypes
import functools
import struct
from collections.abc import Sequence

import numpy as np

from fusedet.spec.model import DetectorIO, NmsParams
from fusedet.vision.geometry import Placement

_HEAD = struct.Struct("<IIQIHH7i")
_PARAMETERS = struct.Struct("<ffii")
NO_IMAGE = Placement(0, 0, 0, 0, 0, 0)


@functools.cache
def job_type(classes: int) -> np.dtype:
    """`classes` is the most that any of the served detectors has."""
    return np.dtype(
        [
            ("ticket", "<u4"),
            ("link", "<u4"),
            ("address", "<u8"),  # of the bytes, in the process that runs the job
            ("size", "<u4"),  # 0 cancels the job with this ticket and link
            ("model", "<u2"),
            ("is_jpeg", "<u2"),  # or else upright RGB
            # width, height, orientation, fit_width, fit_height, left, top
            ("geometry", "<i4", (7,)),
            ("conf", "<f4"),
            ("iou", "<f4"),
            ("max_det", "<i4"),
            ("agnostic", "<i4"),
            ("class_mask", "u1", (-(-classes // 8),)),
        ]
    )


def pack_parameters(parameters: NmsParams, class_ids: Sequence[int] | None, classes: int) -> bytes:
    wanted = np.full(classes, class_ids is None)
    wanted[list(class_ids or ())] = True
    values = parameters.conf, parameters.iou, parameters.max_det, parameters.agnostic_nms
    return _PARAMETERS.pack(*values) + np.packbits(wanted).tobytes()


def pack_job(
    ticket: int,
    link: int,
    address: int,
    size: int,
    model: int,
    fit: Placement,
    jpeg_orientation: int | None,
    parameters: bytes,
) -> bytes:
    """With no `jpeg_orientation`, the bytes are pixels that are already resized to fit."""
    is_jpeg = jpeg_orientation is not None
    stored = (
        (fit.width, fit.height, jpeg_orientation) if is_jpeg else (fit.fit_width, fit.fit_height, 1)
    )
    return _HEAD.pack(ticket, link, address, size, model, is_jpeg, *stored, *fit[2:]) + parameters


def pack_cancellation(ticket: int, link: int, job_size: int) -> bytes:
    return struct.pack("<II", ticket, link).ljust(job_size, b"\0")


def memory_of(job: np.void) -> np.ndarray:
    return np.asarray((ctypes.c_uint8 * int(job["size"])).from_address(int(job["address"])))


def parameter_feeds(jobs: np.ndarray, layout: DetectorIO) -> dict[str, np.ndarray]:
    return {
        "conf": jobs["conf"],
        "iou": jobs["iou"][:1] if layout.shares_iou else jobs["iou"],
        "max_det": jobs["max_det"],
        "agnostic": jobs["agnostic"],
        "class_mask": np.unpackbits(jobs["class_mask"], axis=1, count=layout.classes),
    }
