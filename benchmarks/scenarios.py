"""The loads that are put on each server. Each returns plain data for the report."""

import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import httpx

from benchmarks.accuracy import mean_average_precision
from benchmarks.load import answers_at_rest, run_load
from benchmarks.servers import Running, gpu_megabytes

_OVERLOAD_CONNECTIONS = 4000


@dataclass
class Target:
    server: Running
    pictures: Path
    seconds: int

    def __post_init__(self) -> None:
        self._expected = answers_at_rest(self.server.url, self.pictures)

    def load(self, connections: int, seconds: int = 0, **options: float) -> dict:
        load = run_load(
            self.server.url,
            self.pictures,
            self._expected,
            connections,
            seconds or self.seconds,
            **options,
        )
        result = {"connections": connections, "rate": load.rate, **vars(load)}
        print(f"  {self.pictures.name} {result}", flush=True)
        return result

    def annotating_rate(self, connections: int) -> float:
        """With `format=jpeg`, whose replies are not compared."""
        url = f"{self.server.url}?format=jpeg"
        for seconds in 1, self.seconds:  # the first to warm up
            load = run_load(url, self.pictures, self._expected, connections, seconds, 0, 1 << 30)
        return load.rate

    def curve(self, *connections: int) -> list[dict]:
        self.load(max(connections), 1)  # to warm up
        return [self.load(each) for each in connections]


def measure_service(target: Target, coco: Path, soak_requests: int) -> dict:
    server, curve = target.server, target.curve(1, 8, 32, 96, 256)
    peak = max(point["rate"] for point in curve)
    results = {
        "curve": curve,
        "stages_ms": _stages_of_a_lone_request(target),
        "half_load": target.load(384, 2 * target.seconds, rate=peak / 2),
        "map": mean_average_precision(server.base, coco),
        "memory": [_memory(server, 0)],
        "soak": [],
    }
    while (done := sum(each["replies"] for each in results["soak"])) < soak_requests:
        seconds = min(soak_requests / 4, soak_requests - done) / peak + 1
        results["soak"].append(target.load(256, int(seconds), check_every=200))
        results["memory"].append(_memory(server, done + results["soak"][-1]["replies"]))
    return results | {"overload": measure_overload(target, _OVERLOAD_CONNECTIONS)}


def measure_overload(target: Target, connections: int, **options: float) -> dict:
    """Another process probes, or checking the replies here would count as the probes' time."""
    seconds = 2 * target.seconds + 2
    with ProcessPoolExecutor(1) as process:
        probing = process.submit(_probe, target.server.base, time.monotonic() + seconds + 0.5)
        return target.load(connections, seconds, **options) | probing.result()


def _probe(base: str, until: float) -> dict:
    """On a new connection each time, as Kubernetes does."""
    probes, depths, one_use = [], [0.0], httpx.Limits(max_keepalive_connections=0)
    with httpx.Client(trust_env=False, limits=one_use) as client:
        time.sleep(2)  # while wrk connects
        while time.monotonic() < until:
            start = time.perf_counter()
            client.get(f"{base}/readyz").raise_for_status()
            probes.append(1000 * (time.perf_counter() - start))
            if len(probes) % 10 == 0:
                text = client.get(f"{base}/metrics").text
                depths.append(float(text.partition("\nfusedet_queue_depth ")[2].split()[0]))
            time.sleep(0.05)
    return {"probe_ms": max(probes), "probes": len(probes), "depth": max(depths)}


def _stages_of_a_lone_request(target: Target) -> dict[str, float]:
    """Means, by the server's own metrics. `request` is all of its time in the application."""

    def totals() -> Counter:
        return Counter(
            {
                (each.labels.get("stage", "request"), each.name.rpartition("_")[2]): each.value
                for each in target.server.metrics()
                if each.name.startswith(("fusedet_stage_seconds_", "fusedet_request_seconds_"))
            }
        )

    before = totals()
    median = target.load(1, 1)["p50_ms"]
    added = totals() - before
    stages = [stage for stage, part in added if part == "count"]
    means = {each: 1000 * added[each, "sum"] / added[each, "count"] for each in stages}
    return means | {"the client's median": median}


def _memory(server: Running, requests: int) -> dict:
    return {"requests": requests, "host_mb": server.host_megabytes(), "gpu_mb": gpu_megabytes()}
