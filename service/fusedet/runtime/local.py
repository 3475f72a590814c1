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
    """Each image's boxes, in the network's pixels."""
    outputs = run_batch(worker, io, [prepare_image(io, each) for each in images], params)
    return [Boxes.from_bytes(cast(memoryview, each)) for each in outputs]


def run_tensors(worker: Worker, io: TensorIO, inputs: Tensors) -> Tensors:
    (output,) = run_batch(worker, io, [ModelInput.from_tensors(inputs)], NmsParams())
    return unpack_tensors(cast(memoryview, output))
