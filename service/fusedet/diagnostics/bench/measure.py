"""Measures a server's throughput and latency at one level of concurrency."""

import logging
import math
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import orjson

from fusedet.core.cores import usable_cores
from fusedet.core.errors import FusedetError
from fusedet.core.processes import call_in_child
from fusedet.diagnostics.bench.load import Address, LoadTotals
from fusedet.diagnostics.bench.target import Target
from fusedet.offline.failures import printable
from fusedet.offline.sources import find_sources

_log = logging.getLogger(__name__)
_MAX_FILES, _MAX_BYTES = 1000, 128 << 20  # Each load process holds them all.
_CONNECTIONS_PER_PROCESS, _CORES_PER_PROCESS = 32, 4
_START_SECONDS = 1  # for the load processes to start and connect


@dataclass(frozen=True)
class Level:
    concurrency: int
    images_per_second: float
    median_ms: float | None
    p99_ms: float | None
    answered: int
    refused: int
    lost: int
    gpu_memory_mb: int | None
    decoded_on_gpu: float | None  # the fraction of images


def choose_files(paths: Sequence[str]) -> list[str]:
    """Lists the images in `paths`, up to the limits on their number and total size."""

    def refuse(path: str, problem: str) -> None:
        raise FusedetError(f"{printable(path)}: {problem} Give images, or folders of them.")

    files: list[str] = []
    total = 0
    for source in (each for each in find_sources(paths, refuse) if not each.is_video):
        try:
            with open(source.path, "rb") as file:
                total += os.fstat(file.fileno()).st_size
        except OSError as error:
            refuse(source.path, f"Cannot read it: {error.strerror}.")
        if len(files) == _MAX_FILES or (files and total > _MAX_BYTES):
            break
        files.append(source.path)
    if not files:
        raise FusedetError("There are only videos. Give images, or folders of them.")
    return files


def measure(
    target: Target, endpoint: Address, files: list[str], concurrency: int, seconds: float
) -> Level:
    before = target.metrics()
    loads = _load(endpoint, files, concurrency, seconds)
    after = target.metrics()
    for load in loads:
        if load.rejected:
            raise _rejection(*load.rejected)
    if any(each.cpu_seconds > 0.9 * (each.end - each.start) for each in loads):
        _log.warning("bench itself was nearly the limit. Run it on a machine with more cores.")
    milliseconds = 1000 * np.concatenate([each.latencies for each in loads])
    elapsed = max(each.end for each in loads) - min(each.start for each in loads)
    median, p99 = (
        np.percentile(milliseconds, [50, 99]).round(2).tolist() if len(milliseconds) else [None] * 2
    )
    counted = after - before
    on_gpu, on_cpu = counted["nvjpeg"] + counted["cuda"], counted["cpu"]
    return Level(
        concurrency=concurrency,
        images_per_second=round(len(milliseconds) / elapsed, 2),
        median_ms=median,
        p99_ms=p99,
        answered=len(milliseconds),
        refused=sum(each.refused for each in loads),
        lost=sum(each.lost for each in loads),
        gpu_memory_mb=round(after["gpu_memory"] / 1e6) or None,
        decoded_on_gpu=round(on_gpu / (on_gpu + on_cpu), 3) if on_gpu + on_cpu else None,
    )


def _load(
    endpoint: Address, files: list[str], concurrency: int, seconds: float
) -> list[LoadTotals]:
    max_processes = max(usable_cores() // _CORES_PER_PROCESS, 1)
    count = min(math.ceil(concurrency / _CONNECTIONS_PER_PROCESS), max_processes)
    start = time.monotonic() + _START_SECONDS

    def run(index: int) -> LoadTotals:
        first, connections = index * len(files) // count, len(range(index, concurrency, count))
        arguments = endpoint, files[first:] + files[:first], connections, start, seconds
        return call_in_child(
            "generates the load", "fusedet.diagnostics.bench.load:generate_load", *arguments
        )

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(run, range(count)))


def _rejection(file: str, status: int, body: bytes) -> FusedetError:
    try:
        message = orjson.loads(body)["error"]["message"]
    except (ValueError, KeyError, TypeError):
        message = "Check the address, and any proxy's limits."
    return FusedetError(f"The server answered {status} to {printable(file)}. {printable(message)}")
