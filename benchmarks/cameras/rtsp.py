"""Cameras on loopback: MediaMTX, and a process that publishes the clip to it."""

import itertools
import random
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import av
import yaml

from benchmarks.cameras.clip import RATE, looped
from benchmarks.servers import free_port
from fusedet.core.processes import start_child

_MAX_FEEDS = 25  # Further cameras share these, since publishing takes cores from the server.
_UP_SECONDS, _AWAY_SECONDS, _STARTING_SECONDS = (6, 12), 2, 30


@contextmanager
def cameras(
    mediamtx: str, clip: Path, count: int, come_and_go: bool = False
) -> Iterator[list[str]]:
    """Gives their addresses."""
    port, settings = free_port(), clip.with_name("mediamtx.yml").resolve()
    own = {"rtspAddress": f"127.0.0.1:{port}", "rtspTransports": ["tcp"], "logLevel": "error"}
    own |= {"writeQueueSize": 4096, "paths": {"all_others": None}}
    settings.write_text(
        yaml.safe_dump(own | dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False))
    )
    feeds = [f"rtsp://127.0.0.1:{port}/{at}" for at in range(min(count, _MAX_FEEDS))]
    processes = [subprocess.Popen([mediamtx, settings], cwd=settings.parent)]
    try:
        _wait_for(None, port)
        processes.append(start_child(f"{__name__}:_publish_all", clip, feeds, come_and_go))
        for feed in feeds:
            _wait_for(feed, port)
        yield list(itertools.islice(itertools.cycle(feeds), count))
    finally:
        for process in reversed(processes):
            process.kill()
            process.wait()


def _wait_for(feed: str | None, port: int) -> None:
    """Until the feed is published, or with None, until MediaMTX listens."""
    deadline = time.monotonic() + _STARTING_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1) as probe:
            if feed is None:
                return
            probe.sendall(f"DESCRIBE {feed} RTSP/1.0\r\nCSeq: 1\r\n\r\n".encode())
            if probe.recv(4096).startswith(b"RTSP/1.0 200"):
                return
        time.sleep(0.05)
    raise RuntimeError(f"{feed or 'MediaMTX'} did not start")


def _publish_all(clip: Path, feeds: list[str], come_and_go: bool) -> None:
    for seed, feed in enumerate(feeds):
        threading.Thread(target=_publish, args=(clip, feed, come_and_go, seed)).start()


def _publish(clip: Path, feed: str, come_and_go: bool, seed: int) -> None:
    chance = random.Random(seed)
    time.sleep(chance.random())  # Real cameras' frames and key frames are not in step.
    while True:
        frames = round(RATE * chance.uniform(*_UP_SECONDS)) if come_and_go else None
        with av.open(feed, "w", "rtsp", options={"rtsp_transport": "tcp"}) as output:
            start = time.monotonic()
            for packet in itertools.islice(looped(clip, output), frames):
                time.sleep(max(start + packet.pts / RATE - time.monotonic(), 0))
                output.mux(packet)
        time.sleep(_AWAY_SECONDS)
