"""A real `fusedet serve`, on a loopback port of its own choosing."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
import time

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.support.data import CACHE, ROOT

FUSEDET = [sys.executable, "-m", "fusedet"]


def environment(**variables):
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith("FUSEDET_")
    }
    folders = [variables.pop("PYTHONPATH", None), ROOT / "service", os.getenv("PYTHONPATH")]
    path = os.pathsep.join(str(folder) for folder in folders if folder)
    # No test fetches headers or YOLO11n from their makers.
    offline = dict.fromkeys(("FUSEDET_HEADERS_URL", "FUSEDET_DOWNLOAD_URL"), "file:///nowhere")
    own = {"PYTHONPATH": path, "FUSEDET_CACHE_DIR": CACHE, **offline, **variables}
    return inherited | {name: str(value) for name, value in own.items()}


def run_fusedet(*arguments, **variables):
    command = [*FUSEDET, *map(str, arguments)]
    return subprocess.run(
        command, env=environment(**variables), capture_output=True, text=True, timeout=1200
    )


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


class Server:
    def __init__(
        self, *arguments, command=(*FUSEDET, "serve", "--port", "0"), wait=True, **variables
    ):
        self.log = []
        self.process = subprocess.Popen(
            [*command, *map(str, arguments)],
            env=environment(**variables),
            stderr=subprocess.PIPE,
            text=True,
        )
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()
        try:
            self.port = int(
                eventually(lambda: self._alive() and self.logged(r"Starting on \S+:(\d+)"))[1]
            )
            self.url = f"http://127.0.0.1:{self.port}"
            self.client = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
            if wait:
                self.wait_until_ready()
        except BaseException:
            self.process.kill()
            raise

    def _read_log(self):
        for line in self.process.stderr:
            self.log.append(line)
            if '"level": "info"' not in line:  # pytest shows these beside a failure.
                sys.stderr.write(line)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        self.process.terminate()
        self.wait()

    def wait(self):
        status = self.process.wait(90)
        self._reader.join(10)
        return status

    def wait_until_ready(self):
        eventually(lambda: self._alive() and self.is_ready(), 900)

    def is_ready(self):
        try:
            return self.client.get("/readyz").status_code == 200
        except httpx.TransportError:
            return False

    def _alive(self):
        assert self.process.poll() is None, "".join(self.log)
        return True

    def logged(self, pattern):
        return re.search(pattern, "".join(self.log))

    def events(self):
        return [json.loads(line) for line in self.log]

    def post(self, body, **parameters):
        return self.client.post("/v1/detect", content=body, params=parameters)

    def detect(self, body, **parameters):
        reply = self.post(body, **parameters)
        assert reply.status_code == 200, reply.text
        return reply.json()["images"][0]["results"]

    def detect_all(self, bodies, **parameters):
        reply = self.client.post(
            "/v1/detect", files=[("file", body) for body in bodies], params=parameters
        )
        assert reply.status_code == 200, reply.text
        return [image["results"] for image in reply.json()["images"]]

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)

    def samples(self):
        families = text_string_to_metric_families(self.client.get("/metrics").text)
        return [sample for family in families for sample in family.samples]

    def metric(self, name, **labels):
        """The sum over the labels that are not given."""
        values = [
            s.value
            for s in self.samples()
            if s.name == f"fusedet_{name}" and labels.items() <= s.labels.items()
        ]
        assert values, f"there is no fusedet_{name} with {labels}"
        return sum(values)

    def children(self, role=""):
        found = []
        for child in psutil.Process(self.process.pid).children():
            try:
                found += [child] if f"{role}_process" in " ".join(child.cmdline()) else []
            except psutil.NoSuchProcess:
                continue
        return found


def request_bytes(body, path="/v1/detect", declared=None, headers=""):
    head = f"POST {path} HTTP/1.1\r\nHost: test\r\nContent-Length: {declared or len(body)}\r\n"
    return f"{head}{headers}\r\n".encode() + body


def read_to_end(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def assert_refused(reply, status, code, mentions=""):
    assert (reply.status_code, reply.json().get("error", {}).get("code")) == (status, code), (
        reply.text
    )
    assert mentions in reply.json()["error"]["message"]
