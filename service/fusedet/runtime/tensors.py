"""Runs a batch of jobs whose inputs and outputs are named tensors."""

import time
from collections.abc import Callable

import numpy as np

from fusedet.core.errors import Refusal
from fusedet.runtime.backend import BatchOutput
from fusedet.runtime.jobs import memory_of
from fusedet.spec.tensors import Tensors, pack_refusal, pack_tensors, unpack_tensors

MAX_OUTPUT_BYTES = 256_000_000


def check_output_size(size: int) -> None:
    if size > MAX_OUTPUT_BYTES:
        raise Refusal(
            "invalid_tensor",
            f"The outputs would be over {MAX_OUTPUT_BYTES // 10**6} MB. Send smaller inputs.",
        )


def tensors_of(job: np.void) -> Tensors:
    return unpack_tensors(memory_of(job).data)


def run_requests(requests: list[Tensors], infer: Callable[[list[Tensors]], Tensors]) -> BatchOutput:
    """`infer` joins the requests along their first axis. Jobs that share a batch have one row."""
    start = time.perf_counter()
    try:
        outputs = infer(requests)
        check_output_size(sum(each.nbytes for each in outputs.values()))
    except Refusal as error:
        replies = [pack_refusal(error)] * len(requests)
    else:
        rows = ({n: v[at : at + 1] for n, v in outputs.items()} for at in range(len(requests)))
        replies = [pack_tensors(each) for each in (rows if len(requests) > 1 else [outputs])]
    seconds = time.perf_counter() - start
    sizes = np.array([sum(map(len, reply)) for reply in replies], np.int32)
    data = b"".join(part for reply in replies for part in reply)
    return BatchOutput(sizes, np.frombuffer(data, np.uint8), seconds)
