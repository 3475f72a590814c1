"""What an inference process writes to an HTTP process: a greeting, then replies.

The other direction carries nothing but the records of `runtime.jobs`.
"""

import math
import struct

import numpy as np
from pydantic import BaseModel

from fusedet.runtime.backend import BackendInfo

CANCELLED = -2  # in place of a count
LENGTH = struct.Struct("<I")
# Jobs, a row's bytes, the size of the batch, whether this is its first reply, its seconds, and the
# engine's. Then come a ticket for each job, a count for each job, and the rows.
REPLY = struct.Struct("<IIHHff")


class Handshake(BaseModel):
    info: BackendInfo
    link: int
    arena_address: int


def frame(*parts: bytes) -> bytes:
    return b"".join((LENGTH.pack(sum(map(len, parts))), *parts))


def frame_reply(
    tickets: np.ndarray,
    counts: np.ndarray,
    rows: np.ndarray,
    batch: int = 0,
    is_first: bool = False,
    seconds: float = 0,
    inference_seconds: float = 0,
) -> bytes:
    row_bytes = rows.itemsize * math.prod(rows.shape[1:])
    head = REPLY.pack(len(tickets), row_bytes, batch, is_first, seconds, inference_seconds)
    return frame(head, tickets.tobytes(), counts.tobytes(), rows.tobytes())
