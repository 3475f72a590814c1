"""A job is one inference. Workers get jobs as fixed-size records, so a batch is one array."""

import ctypes
import functools
import mmap
import struct
from typing import NamedTuple

import numpy as np

from fusedet.spec.detector_io import DetectorIO
from fusedet.spec.model import ModelKey
from fusedet.tasks.base import ModelInput

_HEAD = struct.Struct("<IIQIHBB7i")


class Job(NamedTuple):
    model: ModelKey
    input: ModelInput
    params: bytes  # `ResolvedParams.packed`
    file: bytes = b""  # the image that it came from, for the quarantine


class JobOutput(NamedTuple):
    data: memoryview | None  # None if the GPU could not decode the JPEG, or reach the frame
    batch_seconds: float
    inference_seconds: float


@functools.cache
def job_type(classes: int) -> np.dtype:
    """The record's layout, for a class mask of that length."""
    return np.dtype(
        [
            ("id", "<u4"),
            ("channel", "<u4"),
            ("address", "<u8"),  # of the bytes, in the process that runs the job
            ("size", "<u4"),  # 0 cancels the job with this id and channel
            ("model", "<u2"),  # `ServedModel.id`
            ("is_jpeg", "u1"),
            ("colours", "u1"),  # of a `GpuFrame`. With neither, an image is upright RGB.
            # width, height, orientation, resized_width, resized_height, left, top
            ("geometry", "<i4", (7,)),
            ("conf", "<f4"),
            ("iou", "<f4"),
            ("max_det", "<i4"),
            ("agnostic", "<u2"),
            ("mask_form", "<u2"),
            ("class_mask", "u1", (-(-classes // 8),)),
        ]
    )


def pack_job(
    job_id: int, channel: int, address: int, model_id: int, given: ModelInput, params: bytes
) -> bytes:
    """The record for an input whose bytes are at `address`."""
    _, size, place, orientation, colours = given
    if orientation is None:  # Pixels are resized already.
        image = False, 0, place.resized_width, place.resized_height, 1
    else:
        image = not colours, colours, place.width, place.height, orientation
    return _HEAD.pack(job_id, channel, address, size, model_id, *image, *place[2:]) + params


def pack_cancellation(job_id: int, channel: int, record_size: int) -> bytes:
    return struct.pack("<II", job_id, channel).ljust(record_size, b"\0")


def copy_input(given: ModelInput, memory: memoryview | mmap.mmap, offset: int) -> None:
    for part in given.parts:
        memory[offset : (offset := offset + len(part))] = part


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
