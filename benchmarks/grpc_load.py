"""Loads a server over gRPC, with the same JPEGs as over HTTP."""

import asyncio
import multiprocessing
import time
from pathlib import Path

import grpc
import numpy as np
from tritonclient.grpc import service_pb2

_METHOD = "/inference.GRPCInferenceService/ModelInfer"
# Otherwise a process's channels would share one connection, and so one of the server's processes.
_OWN_CONNECTION = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
_CALLS_FOR_A_CHANNEL = 4


def measure_grpc(
    port: int, model: str, folder: Path, calls: int, seconds: int, clients: int
) -> float:
    """Requests a second, with `calls` in flight from `clients` processes."""
    with multiprocessing.get_context("spawn").Pool(clients) as pool:
        arguments = f"127.0.0.1:{port}", model, folder, max(calls // clients, 1), seconds
        return sum(pool.starmap(_client, [arguments] * clients, chunksize=1))


def _request(model: str, jpeg: bytes) -> bytes:
    return service_pb2.ModelInferRequest(
        model_name=model,
        inputs=[{"name": "encoded_images", "datatype": "BYTES", "shape": [1]}],
        raw_input_contents=[np.uint32(len(jpeg)).tobytes() + jpeg],
    ).SerializeToString()


def _client(address: str, model: str, folder: Path, calls: int, seconds: int) -> float:
    requests = [_request(model, each.read_bytes()) for each in sorted(folder.glob("*.jpg"))]

    async def caller(channel: grpc.aio.Channel, first: int, start: float) -> int:
        call, answered, at = channel.unary_unary(_METHOD), 0, first
        while True:
            await call(requests[(at := at + 1) % len(requests)])  # A refusal ends the benchmark.
            if (now := time.monotonic()) > start + seconds:
                return answered
            answered += now > start

    async def run() -> float:
        count, start = -(-calls // _CALLS_FOR_A_CHANNEL), time.monotonic() + 1  # after a warm-up
        channels = [grpc.aio.insecure_channel(address, _OWN_CONNECTION) for _ in range(count)]
        callers = (caller(channels[at % count], at, start) for at in range(calls))
        return sum(await asyncio.gather(*callers)) / seconds

    return asyncio.run(run())
