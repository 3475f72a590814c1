"""What the workers' process writes to a channel: a handshake, and then replies.

The other direction carries only the records of `runtime.jobs`.
"""

import struct

import numpy as np
from pydantic import BaseModel

from fusedet.runtime.backend import BackendInfo, BatchOutput

CANCELLED = -2  # in place of a job's count
LENGTH = struct.Struct("<I")  # in front of each frame
# The number of jobs, a row's bytes, the batch's size, whether this is the batch's first reply, the
# batch's seconds, and the engine's. Then come each job's id, each job's count, and the rows.
REPLY = struct.Struct("<IIHHff")


class Handshake(BaseModel):
    info: BackendInfo
    channel: int
    arena_address: int  # where the workers' process has mapped the arena


def frame(*parts: bytes | memoryview) -> bytes:
    return b"".join((LENGTH.pack(sum(map(len, parts))), *parts))


def frame_reply(
    job_ids: np.ndarray,
    output: BatchOutput,
    batch_size: int = 0,
    is_first: bool = False,
    batch_seconds: float = 0,
) -> bytes:
    timing = batch_size, is_first, batch_seconds, output.inference_seconds
    head = REPLY.pack(len(job_ids), output.row_bytes, *timing)
    rows = np.ascontiguousarray(output.rows).ravel().view(np.uint8).data  # without a copy
    return frame(head, job_ids.tobytes(), output.counts.tobytes(), rows)
