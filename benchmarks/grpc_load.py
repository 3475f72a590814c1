"""Loads a server over gRPC with `h2load`, using the same JPEGs as over HTTP.

Python's gRPC client would take too many of the cores that it shares with the server.
"""

import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from tritonclient.grpc import service_pb2

from benchmarks.servers import Running

_METHOD = "/inference.GRPCInferenceService/ModelInfer"


def measure_grpc(
    server: Running, port: int, model: str, folder: Path, calls: int, seconds: int
) -> float:
    """Requests a second. h2load sends one body, so each JPEG has a process and a connection."""
    pictures = sorted(folder.glob("*.jpg"))[:calls]
    command = ["h2load", f"http://127.0.0.1:{port}{_METHOD}", "-H", "te: trailers"]
    command += ["-H", "content-type: application/grpc", "-m", str(calls // len(pictures))]
    command += ["--warm-up-time", "1", "--duration", str(seconds), "--data"]
    before = _count_replies(server)
    with tempfile.TemporaryDirectory() as scratch:
        bodies = [Path(scratch, each.stem) for each in pictures]
        for body, picture in zip(bodies, pictures, strict=True):
            body.write_bytes(_request(model, picture.read_bytes()))
        clients = [subprocess.Popen([*command, each], stdout=subprocess.PIPE) for each in bodies]
        reports = [each.communicate()[0] for each in clients]
    replies = sum(int(re.search(rb"(\d+) succeeded", each)[1]) for each in reports)
    # h2load counts a refusal as a success, since gRPC's status is in a trailer.
    answered, refused = _count_replies(server) - before
    if refused or answered < replies:
        raise RuntimeError(f"of {replies} calls, {answered} were answered and {refused} refused")
    return replies / seconds


def _request(model: str, jpeg: bytes) -> bytes:
    """With gRPC's prefix: a zero for no compression, and the length."""
    message = service_pb2.ModelInferRequest(
        model_name=model,
        inputs=[{"name": "encoded_images", "datatype": "BYTES", "shape": [1]}],
        raw_input_contents=[np.uint32(len(jpeg)).tobytes() + jpeg],
    ).SerializeToString()
    return len(message).to_bytes(5, "big") + message


def _count_replies(server: Running) -> np.ndarray:
    """Those that were answered, and those that were refused, by the server's metrics."""
    samples = server.metrics()
    answered = (each.value for each in samples if each.labels.get("status") == "200")
    refused = (each.value for each in samples if each.name == "fusedet_refusals_total")
    return np.array([sum(answered), sum(refused)], int)
