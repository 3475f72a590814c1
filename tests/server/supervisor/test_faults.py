import base64
import hashlib
import itertools
import json
import os
import signal
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support.backends import (
    BACKENDS,
    RUNTIMES,
    backend_arguments,
    model_folder,
    serving_arguments,
)
from tests.support.faults import sitecustomize as faults
from tests.support.images import blank
from tests.support.server import Server, assert_refused, eventually, request_bytes

PICTURE = blank(640, 640)
KILLS = int(os.getenv("FUSEDET_TEST_KILLS", "10"))


@pytest.fixture(params=BACKENDS)
def start(request, tiny):
    on_gpu = request.param != "cpu"
    model = backend_arguments(request.param) if on_gpu else ["--model", tiny, "--backend", "cpu"]
    variables = {
        "FAULTS_ON": "gpu" if on_gpu else "cpu",
        "PYTHONPATH": Path(faults.__file__).parent,
    }
    small = ["--http-processes", 2, "--workers", 1, "--max-batch", 2, "--shared-memory-mb", 4]
    return lambda *arguments, **options: Server(*model, *small, *arguments, **options, **variables)


@contextmanager
def traffic(server, clients=6, until_refused=False, **parameters):
    """Counts how each request ends: by its status, or by its exception's name."""
    endings, stop = Counter(), threading.Event()

    def post(_):
        own = Counter()
        with httpx.Client(base_url=server.url, timeout=40, trust_env=False, verify=False) as client:
            while not stop.is_set() and not (until_refused and own["ConnectError"]):
                try:
                    status = client.post(
                        "/v1/detect", content=PICTURE, params=parameters
                    ).status_code
                except httpx.TransportError as error:
                    status = type(error).__name__
                own[status] += 1
                time.sleep(0 if status == 200 else 0.05)
        return own

    with ThreadPoolExecutor(clients) as threads:
        results = threads.map(post, range(clients))
        try:
            yield endings
        finally:
            stop.set()
            endings.update(sum(results, Counter()))


def assert_full_capacity(server):
    """On every HTTP process: more pixels than its shared memory holds at once."""
    server.wait_until_ready()
    eventually(lambda: server.metric("queue_depth") == 0)
    for _ in server.children("http"):
        reply = httpx.post(
            f"{server.url}/v1/detect",
            files=[("file", blank(640, 640, "BMP"))] * 8,
            trust_env=False,
            timeout=60,
        )
        assert reply.status_code == 200, reply.text


def shared_memory(process):
    return sum(
        "memfd:fusedet" in line
        for line in Path(f"/proc/{process.pid}/maps").read_text().splitlines()
    )


@pytest.mark.parametrize("fault", [faults.FATAL, faults.HANG], ids=["fatal error", "hang"])
def test_a_failed_batch_is_answered_and_its_process_replaced(start, fault):
    with start("--hang-timeout", 2) as server:
        assert_refused(reply := server.post(PICTURE, conf=fault), 503, "backend_restarted")
        assert reply.headers["retry-after"] and not server.is_ready()
        assert server.client.get("/healthz").is_success
        assert_full_capacity(server)
        assert server.metric("restarts_total", process="inference") == 1
        assert server.logged(hashlib.sha256(PICTURE).hexdigest())
        assert server.logged("hung" if fault == faults.HANG else "ILLEGAL_ADDRESS|division by zero")
        for _ in range(2):  # through each HTTP process
            httpx.post(
                f"{server.url}/v1/detect", content=PICTURE, trust_env=False
            ).raise_for_status()
        assert server.metric("images_total", decoder="nvjpeg") == 0
        server.detect(blank(320, 320))  # Only the file that was in flight is in quarantine.
        assert server.metric("images_total", decoder="nvjpeg") == 1


def test_full_capacity_returns_after_kills(start):
    processes = 4 if KILLS < 50 else 8
    with start("--http-processes", processes) as server:
        descriptors, killed = psutil.Process(server.process.pid).num_fds(), 0
        with traffic(server, clients=4) as endings:
            # Several at once, as when memory runs out. One HTTP process stays to be probed.
            for inference, http in itertools.cycle([(1, processes // 2), (0, processes - 1)]):
                victims = server.children("inference")[:inference] + server.children("http")[:http]
                if not (victims := victims[: KILLS - killed]):
                    break
                for victim in victims:
                    victim.kill()
                killed += len(victims)
                eventually(lambda: not server.is_ready())
                server.wait_until_ready()
        print(f"{KILLS} kills: {dict(endings)}")
        assert endings[200] and not any(
            "Timeout" in str(ending) or ending == 500 for ending in endings
        )
        assert_full_capacity(server)
        assert server.metric("restarts_total") == KILLS
        assert len(server.children()) == processes + 1
        assert psutil.Process(server.process.pid).num_fds() == descriptors
        assert shared_memory(*server.children("inference")) == processes


def test_a_frozen_http_process_is_replaced(start):
    with start("--hang-timeout", 2) as server:
        server.client.close()
        server.client = httpx.Client(base_url=server.url, timeout=30, trust_env=False)
        server.children("http")[0].suspend()
        eventually(lambda: server.logged("http process hung"))
        assert_full_capacity(server)


def test_work_for_departed_clients_is_dropped(start):
    with start("--max-queue", 400) as server:
        connections = [server.connect() for _ in range(100)]
        for connection in connections:
            connection.sendall(request_bytes(PICTURE, f"/v1/detect?conf={faults.SLOW}"))
        eventually(lambda: server.metric("queue_depth") > 50)
        for connection in connections:
            connection.close()
        assert_full_capacity(server)
        assert server.metric("batch_size_sum") < 60
        assert server.metric("refusals_total", code="client_gone") > 50


def test_overload_is_refused_and_late_work_is_given_up(start):
    with (
        start("--max-queue", 16, "--request-timeout", 1) as server,
        ThreadPoolExecutor(40) as threads,
    ):
        replies = [threads.submit(server.post, PICTURE, conf=faults.SLOW) for _ in range(40)]
        assert 0 < eventually(lambda: server.metric("queue_depth")) <= 16 and server.is_ready()
        refused = [each.result() for each in replies if not each.result().is_success]
        assert {each.json()["error"]["code"] for each in refused} == {
            "overloaded",
            "deadline_exceeded",
        }
        assert len(refused) < 40 and all(each.headers["retry-after"] for each in refused)
        assert_full_capacity(server)


def test_sigterm_loses_no_request(start):
    with start() as server, server.connect() as uploading, server.connect() as probe:
        children, request = server.children(), request_bytes(PICTURE)
        uploading.sendall(request[:-9])
        with traffic(server, clients=12, until_refused=True) as endings:
            eventually(lambda: server.metric("images_total") > 30)
            server.process.terminate()
            eventually(lambda: server.logged("Stopping"))
            time.sleep(0.3)
            probe.sendall(b"GET /readyz HTTP/1.1\r\n\r\n")
            assert probe.recv(12) == b"HTTP/1.1 503"
            time.sleep(1.5)
            uploading.sendall(request[-9:])
            assert uploading.recv(12) == b"HTTP/1.1 200"
            assert server.wait() == 0
        assert endings.keys() == {200, "ConnectError"}
        assert not any(child.is_running() for child in children)


@pytest.mark.parametrize(
    "number", [signal.SIGKILL, signal.SIGINT], ids=["killed", "stopped while starting"]
)
def test_nothing_is_left_behind(start, number):
    named_memory = set(os.listdir("/dev/shm"))
    with start(wait=number == signal.SIGKILL) as server:
        children = eventually(lambda: len(found := server.children()) == 3 and found)
        server.process.send_signal(number)
        assert server.wait() == (0 if number == signal.SIGINT else -number)
        eventually(lambda: not any(map(is_alive, children)))
    assert set(os.listdir("/dev/shm")) <= named_memory
    socket.create_server(("127.0.0.1", server.port)).close()


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_process_that_cannot_come_back_ends_the_service(tiny, tmp_path):
    (hook := tmp_path / "sitecustomize.py").touch()
    with Server("--model", tiny, "--backend", "cpu", PYTHONPATH=tmp_path) as server:
        hook.write_text("import os; os._exit(7)")
        server.children("inference")[0].kill()
        assert server.wait() == 1 and "status 7" in server.events()[-1]["message"]


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_busy_model_does_not_starve_another(runtime, tiny, tmp_path):
    for name in ("busy", "quiet"):
        model_folder(tmp_path / name, tiny)
    arguments = [*serving_arguments(runtime, tmp_path), "--workers", 1, "--max-batch", 1]
    slowed = {"PYTHONPATH": Path(faults.__file__).parent, "FAULTS_ON": "gpu" * (runtime != "cpu")}
    with Server(*arguments, "--max-queue", 40, **slowed) as server, server.connect() as flood:
        picture = blank(64, 64)
        body = json.dumps(
            {"images": [base64.b64encode(picture).decode()] * 40, "conf": faults.SLOW}
        )
        flood.sendall(request_bytes(body.encode(), "/v1/models/busy/detect"))
        eventually(lambda: server.metric("queue_depth") == 40)
        assert server.client.post("/v1/models/quiet/detect", content=picture).status_code == 200
        assert server.metric("images_total") < 20  # It went ahead of most of the other's.
        assert_refused(server.post(picture), 429, "overloaded")
