"""Starts the servers that are compared, and measures their memory."""

import functools
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from fusedet.loader.devices import choose_gpus


@dataclass
class Running:
    base: str
    process: subprocess.Popen

    @property
    def url(self) -> str:
        return f"{self.base}/v1/detect"

    def metrics(self) -> list[Sample]:
        text = httpx.get(f"{self.base}/metrics", trust_env=False).text
        return [each for family in text_string_to_metric_families(text) for each in family.samples]

    def host_megabytes(self) -> float:
        """Proportional set size, so that shared pages count once."""
        root = psutil.Process(self.process.pid)
        return sum(each.memory_full_info().pss for each in [root, *root.children(True)]) / 1e6


@functools.cache
def _first_gpu() -> str:
    return choose_gpus("tensorrt")[0].uuid


def gpu_megabytes() -> float:
    import pynvml

    pynvml.nvmlInit()
    device = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{_first_gpu()}")
    return pynvml.nvmlDeviceGetMemoryInfo(device, pynvml.nvmlMemory_v2).used / 1e6


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def fusedet(*arguments: object) -> Iterator[Running]:
    port = free_port()
    command = [sys.executable, "-m", "fusedet", "serve", "--port", port, "--log-level", "warning"]
    with _started([*command, *arguments], port, 1, {}) as running:
        yield running


@contextmanager
def baseline(
    name: str, model: Path, processes: int, python: str = sys.executable
) -> Iterator[Running]:
    port = free_port()
    command = [python, "-m", "benchmarks.baselines.serving", name, model, port, processes]
    threads = {"OMP_NUM_THREADS": "1"} if processes > 1 else {}
    with _started(command, port, processes, threads) as running:
        yield running


@contextmanager
def _started(
    command: list, port: int, processes: int, variables: dict[str, str]
) -> Iterator[Running]:
    process = subprocess.Popen(
        list(map(str, command)), env=os.environ | variables, start_new_session=True
    )
    running, answered = Running(f"http://127.0.0.1:{port}", process), set()
    try:
        while len(answered) < processes:  # A baseline's probe names its process.
            if process.poll() is not None:
                raise RuntimeError(f"{command} ended with status {process.returncode}")
            try:
                answered.add(
                    httpx.get(f"{running.base}/readyz", trust_env=False, verify=False)
                    .raise_for_status()
                    .text
                )
            except httpx.HTTPError:
                time.sleep(0.1)
        yield running
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
