"""Loads a server through wrk, and checks the replies against those that it gives at rest."""

import json
import math
import signal
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import httpx

from benchmarks.accuracy import unmatched

# FP16 results vary a little with the batch, so a box near the threshold may come and go.
_SURE = 0.35


@dataclass
class Load:
    seconds: float
    replies: int
    refused: int
    lost: int
    late: int
    p50_ms: float
    p99_ms: float
    checked: int
    wrong: int

    @property
    def rate(self) -> float:
        return (self.replies - self.refused) / self.seconds


def answers_at_rest(url: str, folder: Path) -> list[dict]:
    with httpx.Client(timeout=60, trust_env=False) as client:
        files = (folder / f"{index}.jpg" for index in range(len(list(folder.glob("*.jpg")))))
        return [
            client.post(url, content=file.read_bytes()).raise_for_status().json()["images"][0]
            for file in files
        ]


def run_load(
    url: str,
    folder: Path,
    expected: list[dict],
    connections: int,
    seconds: int,
    rate: float = 0,
    check_every: int = 20,
) -> Load:
    def is_right(index: int, reply: dict) -> bool:
        return is_same_image(reply["images"][0], expected[index])

    return Wrk(url, folder, connections, seconds, rate, check_every).result(is_right)


class Wrk:
    """A load that runs in the background."""

    def __init__(
        self, url: str, folder: Path, connections: int, seconds: int, rate: float, check_every: int
    ) -> None:
        threads, files = min(math.ceil(connections / 32), 3), len(list(folder.glob("*.jpg")))
        self._scratch = tempfile.TemporaryDirectory()
        command = ["wrk", "-t", threads, "-c", connections, "-d", seconds, "--timeout", 60]
        command += ["-s", Path(__file__).with_name("load.lua"), url, "--"]
        command += [folder, files, rate / threads, check_every, f"{self._scratch.name}/replies"]
        self._process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE)

    def stop(self) -> None:
        self._process.send_signal(signal.SIGINT)

    def result(self, is_right: Callable[[int, dict], bool]) -> Load:
        """Waits for the end. `is_right` gets a picture's number and the reply to it."""
        output, _ = self._process.communicate()
        if self._process.returncode:
            raise RuntimeError(f"wrk ended with status {self._process.returncode}")
        checked = wrong = 0
        with self._scratch as scratch:
            for file in Path(scratch).iterdir():
                for line in file.read_text().split("\n")[:-1]:
                    index, _, body = line.partition(" ")
                    checked += 1
                    wrong += not is_right(int(index), json.loads(body))
        return Load(**json.loads(output.splitlines()[-1]), checked=checked, wrong=wrong)


def is_same_image(actual: dict, expected: dict) -> bool:
    if actual["shape"] != expected["shape"]:
        return False
    if actual["results"] == expected["results"]:
        return True
    for ours, theirs in ((actual, expected), (expected, actual)):
        sure = [each for each in ours["results"] if each["confidence"] > _SURE]
        # Where two boxes nearly tie, either may win, and the two overlap by the NMS threshold.
        if unmatched(sure, theirs["results"], least_iou=0.6, tolerance=0.05):
            return False
    return True
