"""Loads a server at one level of concurrency after another, and sums up each."""

import logging
import math
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import orjson

from fusedet.core.errors import FusedetError
from fusedet.core.processes import call_in_child
from fusedet.diagnostics.bench.load import Endpoint, Tally
from fusedet.diagnostics.bench.target import Target
from fusedet.loader.devices import usable_cores
from fusedet.offline.failures import shown
from fusedet.offline.sources import find_sources

_log = logging.getLogger(__name__)
_MAX_FILES, _MAX_BYTES = 1000, 128 << 20  # Each load process holds them all.
_CONNECTIONS_FOR_A_PROCESS, _CORES_FOR_A_PROCESS = 32, 4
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
    decoded_on_gpu: float | None  # the share of images


def choose_files(paths: Sequence[str]) -> list[str]:
    """The first images, up to the limits."""

    def refuse(path: str, problem: str) -> None:
        raise FusedetError(f"{shown(path)}: {problem} Give images, or folders of them.")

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
    target: Target, endpoint: Endpoint, files: list[str], concurrency: int, seconds: float
) -> Level:
    before = target.metrics()
    tallies = _load(endpoint, files, concurrency, seconds)
    after = target.metrics()
    for tally in tallies:
        if tally.rejected:
            raise _rejection(*tally.rejected)
    if any(each.cpu_seconds > 0.9 * (each.end - each.start) for each in tallies):
        _log.warning("bench itself was nearly the limit. Run it on a machine with more cores.")
    milliseconds = 1000 * np.concatenate([each.latencies for each in tallies])
    elapsed = max(each.end for each in tallies) - min(each.start for each in tallies)
    median, p99 = (
        np.percentile(milliseconds, [50, 99]).round(2).tolist() if len(milliseconds) else [None] * 2
    )
    on_gpu, on_cpu = (max(after[each] - before[each], 0) for each in ("nvjpeg", "cpu"))
    return Level(
        concurrency=concurrency,
        images_per_second=round(len(milliseconds) / elapsed, 2),
        median_ms=median,
        p99_ms=p99,
        answered=len(milliseconds),
        refused=sum(each.refused for each in tallies),
        lost=sum(each.lost for each in tallies),
        gpu_memory_mb=round(after["gpu_memory"] / 1e6) or None,
        decoded_on_gpu=round(on_gpu / (on_gpu + on_cpu), 3) if on_gpu + on_cpu else None,
    )


def _load(endpoint: Endpoint, files: list[str], concurrency: int, seconds: float) -> list[Tally]:
    most = max(usable_cores() // _CORES_FOR_A_PROCESS, 1)
    count = min(math.ceil(concurrency / _CONNECTIONS_FOR_A_PROCESS), most)
    start = time.monotonic() + _START_SECONDS

    def run(index: int) -> Tally:
        first, connections = index * len(files) // count, len(range(index, concurrency, count))
        arguments = endpoint, files[first:] + files[:first], connections, start, seconds
        return call_in_child(
            "makes the load", "fusedet.diagnostics.bench.load:generate_load", *arguments
        )

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(run, range(count)))


def _rejection(file: str, status: int, body: bytes) -> FusedetError:
    try:
        said = orjson.loads(body)["error"]["message"]
    except (ValueError, KeyError, TypeError):
        said = "Check the address, and any proxy's limits."
    return FusedetError(f"The server answered {status} to {shown(file)}. {shown(said)}")
