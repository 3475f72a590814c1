"""Measures `fusedet serve --streams` from outside, as its listeners see it."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import orjson
import psutil
import tomlkit

from benchmarks import servers
from benchmarks.cameras.clip import RATE

_CONNECTING_SECONDS, _SETTLING_SECONDS, _MEMORY_SAMPLES = 60, 3, 20


@contextmanager
def serving(sources: Sequence[str], folder: Path, *options: object) -> Iterator[servers.Running]:
    """A server that tracks on every camera, once each has given an event."""
    streams = {str(at): {"source": each, "track": True} for at, each in enumerate(sources)}
    (path := folder / "streams.toml").write_text(tomlkit.dumps({"streams": streams}))
    with servers.fusedet("--streams", path, *options) as server:
        deadline = time.monotonic() + _CONNECTING_SECONDS
        while waiting := [each for each in _states(server) if not each["frames"]]:
            if time.monotonic() > deadline:
                raise RuntimeError(f"{len(waiting)} cameras gave no event, such as {waiting[0]}")
            time.sleep(0.5)
        yield server


def measure_events(server: servers.Running, seconds: float) -> dict:
    """A frame counts as dropped unless its event arrives, wherever it was lost."""
    names = [each["name"] for each in _states(server)]
    start = time.time() + _SETTLING_SECONDS
    cores, events = asyncio.run(_listen_to_all(server, names, start, start + seconds))
    delays, objects = np.array(events or [(math.inf, 0)]).T
    return {
        "cameras": len(names),
        "events_a_second": len(events) / seconds,
        "dropped": max(1 - len(events) / (len(names) * RATE * seconds), 0),
        "median_ms": 1000 * np.percentile(delays, 50, method="higher"),
        "p99_ms": 1000 * np.percentile(delays, 99, method="higher"),
        "tracked_objects_a_frame": objects.mean(),
        "decoders": Counter(each["decoder"] for each in _states(server)),
        "server_cores": cores,
        **_memory(server),
    }


def measure_memory(server: servers.Running, seconds: float) -> dict:
    """The growth is from the second quarter to the last. In the first, pools are still filling."""
    samples, start = [], time.monotonic()
    for at in range(1, _MEMORY_SAMPLES + 1):
        time.sleep(max(start + seconds * at / _MEMORY_SAMPLES - time.monotonic(), 0))
        samples.append(_memory(server))
    states = _states(server)
    result = {key: sum(each[key] for each in states) for key in ("frames", "reconnections")}
    result |= {"seconds": seconds, "decoders": Counter(each["decoder"] for each in states)}
    for key in samples[0]:
        result[key] = [round(each[key]) for each in samples]
        quarters = np.reshape(result[key], (4, -1)).mean(1)
        result[f"{key}_growth"] = quarters[3] - quarters[1]
    return result


def _states(server: servers.Running) -> list[dict]:
    return httpx.get(f"{server.base}/v1/streams", trust_env=False, verify=False).json()["streams"]


def _memory(server: servers.Running) -> dict:
    models = httpx.get(f"{server.base}/v1/models", trust_env=False, verify=False).json()
    on_gpu = {"gpu_mb": servers.gpu_megabytes()} if models["backend"] == "tensorrt" else {}
    return {"host_mb": server.host_megabytes(), **on_gpu}


async def _listen_to_all(
    server: servers.Running, names: list[str], start: float, end: float
) -> tuple[float, list[tuple[float, int]]]:
    """The server's busy cores, and each event's delay and number of tracked objects."""
    events: list[tuple[float, int]] = []

    async def listen(name: str) -> None:
        # A plain socket adds little delay. Events are sent whole, so no chunk ends inside a line.
        url = httpx.URL(server.base)
        reader, writer = await asyncio.open_connection(url.host, url.port, limit=1 << 24)
        writer.write(f"GET /v1/streams/{name}/events HTTP/1.1\r\nHost: {url.host}\r\n\r\n".encode())
        async for line in reader:
            if line.startswith(b"data: ") and start <= (now := time.time()) < end:
                event = orjson.loads(line[6:])
                tracked = sum("track_id" in each for each in event["results"])
                events.append((now - event["timestamp"], tracked))
        raise RuntimeError(f"the events of camera {name} ended")

    listeners = [asyncio.create_task(listen(name)) for name in names]
    root = psutil.Process(server.process.pid)
    processes, busy = [root, *root.children(True)], []
    for moment in start, end:
        await asyncio.sleep(moment - time.time())
        busy.append(sum(sum(each.cpu_times()[:2]) for each in processes))
    for listener in listeners:
        if not listener.cancel():
            listener.result()
    return (busy[1] - busy[0]) / (end - start), events
