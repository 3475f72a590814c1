"""Runs one batch directly on a worker, from this process's memory."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from fusedet.runtime.backend import UNDECODED, BatchOutput, Worker
from fusedet.runtime.jobs import copy_input, job_type, pack_job
from fusedet.spec.detector_io import DetectorIO
from fusedet.spec.model import ModelIO
from fusedet.spec.params import NmsParams, pack_params
from fusedet.spec.tensor_io import TensorIO
from fusedet.spec.tensors import Tensors, unpack_tensors
from fusedet.tasks.base import ModelInput
from fusedet.tasks.detect import prepare_image
from fusedet.vision.boxes import Boxes
from fusedet.vision.geometry import place_image
from fusedet.vision.masks import read_masks
from fusedet.vision.rotated import corners_of


def pack_batch(
    inputs: Sequence[ModelInput],
    params: bytes,
    mask_classes: int,
    model_id: int = 0,
    memory: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the job records, and the memory that they point to, which the caller must keep."""
    if memory is None:
        memory = np.empty(sum(each.size for each in inputs), np.uint8)
    view, address, offset, records = memory.data, memory.ctypes.data, 0, []
    for each in inputs:
        copy_input(each, view, offset)
        records.append(pack_job(0, 0, address + offset, model_id, each, params))
        offset += each.size
    return np.frombuffer(b"".join(records), job_type(mask_classes)), memory


def split_output(output: BatchOutput) -> list[memoryview | None]:
    """A copy of each job's output, or None if its JPEG was not decoded."""
    data, row_bytes, at = memoryview(output.rows.tobytes()), output.row_bytes, 0
    return [
        None if count == UNDECODED else data[at : (at := at + count * row_bytes)]
        for count in output.counts.tolist()
    ]


def run_batch(
    worker: Worker, io: ModelIO, inputs: Sequence[ModelInput], params: NmsParams, model_id: int = 0
) -> list[memoryview | None]:
    packed = pack_params(params, None, io.mask_classes)
    jobs, _memory = pack_batch(inputs, packed, io.mask_classes, model_id)
    return split_output(worker.run(jobs))


def run_images(
    worker: Worker, io: DetectorIO, images: Sequence[np.ndarray], params: NmsParams
) -> list[Boxes]:
    """Each image's boxes with their masks, keypoints or corners, in the network's pixels."""
    outputs = run_batch(worker, io, [prepare_image(io, each) for each in images], params)
    return [_read_boxes(io, cast(memoryview, each)) for each in outputs]


def _read_boxes(io: DetectorIO, output: memoryview) -> Boxes:
    if not io.extras:
        return Boxes.from_bytes(output)
    if io.extras.mask_stride:
        rows, extras = read_masks(output, place_image(*(io.width, io.height) * 2), (0, 0))
    else:
        rows = np.frombuffer(output, np.float32).reshape(-1, 6 + io.extra_width)
        extras = rows[:, 6:]
    boxes = Boxes.from_bytes(rows[:, :6].tobytes())
    if size := io.extras.keypoint_size:
        extras = extras.reshape(-1, io.extra_width // size, size)
    elif io.extras.kind == "angle":
        extras = corners_of(np.hstack([boxes.corners, extras]))
        boxes.corners = np.hstack([extras.min(axis=1), extras.max(axis=1)])
    boxes.extras = extras
    return boxes


def run_tensors(worker: Worker, io: TensorIO, inputs: Tensors) -> Tensors:
    (output,) = run_batch(worker, io, [ModelInput.from_tensors(inputs)], NmsParams())
    return unpack_tensors(cast(memoryview, output))
