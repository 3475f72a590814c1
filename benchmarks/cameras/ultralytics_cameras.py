"""Measures Ultralytics' `track`, in as many processes as the cores allow."""

import os
import subprocess
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.cameras.clip import RATE
from fusedet.core.cores import usable_cores

_SETTLING_SECONDS = 3
_STARTING_SECONDS = 120  # With too many cameras, it may never reach a first frame.
_VARIABLES = {"OMP_NUM_THREADS": "1", "YOLO_VERBOSE": "false", "YOLO_AUTOINSTALL": "false"}
_VARIABLES["YOLO_OFFLINE"] = "true"


def measure_ultralytics(
    python: str, weights: Path, sources: Sequence[str], folder: Path, seconds: float
) -> dict:
    count, processes = min(len(sources), max(usable_cores() - 2, 1)), []

    def stop() -> None:
        for process in processes:
            process.kill()
            process.wait()

    (limit := threading.Timer(_STARTING_SECONDS, stop)).start()
    try:
        for at in range(count):
            (path := folder / f"{at}.streams").write_text("\n".join(sources[at::count]))
            command = [python, "-m", "benchmarks.baselines.ultralytics_tracking", weights, path]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
            processes.append(subprocess.Popen(command, env=os.environ | _VARIABLES, **pipes))
        if not all(b"ready\n" in each.stdout for each in processes):
            raise RuntimeError("Ultralytics tracked no frame. Try it with fewer --cameras.")
        limit.cancel()
        time.sleep(_SETTLING_SECONDS)
        start, before = time.monotonic(), _frames(processes)
        time.sleep(seconds)
        elapsed = time.monotonic() - start
        rate = (_frames(processes) - before) / elapsed
    finally:
        limit.cancel()
        stop()
    dropped = max(1 - rate / (len(sources) * RATE), 0)
    return {"cameras": len(sources), "frames_a_second": rate, "dropped": dropped}


def _frames(processes: Sequence[subprocess.Popen]) -> int:
    for process in processes:
        process.stdin.write(b"\n")
    return sum(int(process.stdout.readline()) for process in processes)
