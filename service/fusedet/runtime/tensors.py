"""Named tensors as the bytes of a job or its reply, and the running of such jobs."""

import struct
import time
from collections.abc import Callable, Mapping

import numpy as np
import orjson

from fusedet.core.errors import Refusal
from fusedet.runtime.backend import Outcome
from fusedet.runtime.jobs import memory_of

Tensors = Mapping[str, np.ndarray]
Parts = list[bytes | memoryview]
MAX_OUTPUT_BYTES = 256_000_000
_LENGTH, _ALIGNMENT = struct.Struct("<I"), 16


def pack_tensors(tensors: Tensors) -> Parts:
    """The length of a JSON list of names, types and shapes; that list; then each one's values."""
    parts = _head([(name, each.dtype.name, each.shape) for name, each in tensors.items()])
    for each in tensors.values():
        values = np.ascontiguousarray(each).reshape(-1).view(np.uint8)
        parts += [values.data, bytes(-values.size % _ALIGNMENT)]
    return parts


def _head(content: object) -> Parts:
    text = orjson.dumps(content)
    text += b" " * (-(len(text) + _LENGTH.size) % _ALIGNMENT)
    return [_LENGTH.pack(len(text)), text]


def unpack_tensors(data: memoryview) -> dict[str, np.ndarray]:
    """Views of `data`. Raises the refusal that a reply holds in place of tensors."""
    at = _LENGTH.size + _LENGTH.unpack_from(data)[0]
    listed = orjson.loads(data[_LENGTH.size : at])
    tensors: dict[str, np.ndarray] = {}
    if isinstance(listed, dict):
        raise Refusal(**listed)
    for name, dtype, shape in listed:
        tensors[name] = np.ndarray(shape, dtype, data, at)
        at += (size := tensors[name].nbytes) + -size % _ALIGNMENT
    return tensors


def check_output_size(size: int) -> None:
    if size > MAX_OUTPUT_BYTES:
        raise Refusal(
            "invalid_tensor",
            f"The outputs would be over {MAX_OUTPUT_BYTES // 10**6} MB. Send smaller inputs.",
        )


def run_tensor_jobs(jobs: np.ndarray, infer: Callable[[list[Tensors]], Tensors]) -> Outcome:
    """`infer` joins the requests along their first axis. Jobs that share a batch have one row."""
    requests: list[Tensors] = [unpack_tensors(memory_of(job).data) for job in jobs]
    start = time.perf_counter()
    try:
        outputs = infer(requests)
        check_output_size(sum(each.nbytes for each in outputs.values()))
    except Refusal as error:
        replies = [_head({"code": error.code, "message": str(error)})] * len(jobs)
    else:
        rows = ({n: v[at : at + 1] for n, v in outputs.items()} for at in range(len(jobs)))
        replies = [pack_tensors(each) for each in (rows if len(jobs) > 1 else [outputs])]
    seconds = time.perf_counter() - start
    sizes = np.array([sum(map(len, reply)) for reply in replies], np.int32)
    data = b"".join(part for reply in replies for part in reply)
    return Outcome(sizes, np.frombuffer(data, np.uint8), seconds)
