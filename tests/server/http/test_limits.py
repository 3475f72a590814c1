"""Limits, keys, logs and metrics, on a model that costs nothing to run."""

import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.images import blank
from tests.support.server import Server, assert_refused, eventually, read_to_end, request_bytes

PICTURE = blank(64, 64)


@pytest.fixture(scope="module")
def strict(tiny):
    limits = {
        "MAX_BODY_MB": 1,
        "MAX_MEGAPIXELS": 40,
        "UPLOAD_TIMEOUT": 1,
        "IDLE_TIMEOUT": 2,
        "HTTP_PROCESSES": 3,
    }
    variables = {
        f"FUSEDET_{name}": value
        for name, value in {**limits, "MODEL": tiny, "BACKEND": "cpu"}.items()
    }
    with Server("--access-log", "--max-queue", 99, **variables) as running:
        yield running


def test_a_declared_size_is_refused_before_the_body_is_sent(strict):
    with strict.connect() as connection:
        connection.sendall(request_bytes(b"", declared=10**12))
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_an_endless_body_is_refused_while_it_is_read(strict):
    assert_refused(strict.post(iter([bytes(100_000)] * 30)), 413, "body_too_large", "1 MB")


def test_endless_headers_are_refused(strict):
    with strict.connect() as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nX: " + b"a" * 66_000)
        assert connection.recv(12) == b"HTTP/1.1 400"


def test_slow_and_idle_clients_are_let_go(strict):
    with strict.connect() as body, strict.connect() as head, strict.connect() as silent:
        body.sendall(request_bytes(b"\xff\xd8", declared=999))
        head.sendall(b"POST /v1/det")
        assert b"upload_timeout" in read_to_end(body)
        assert read_to_end(head) == read_to_end(silent) == b""


def test_pipelined_requests_are_all_answered(strict):
    with strict.connect() as connection:
        connection.sendall(
            request_bytes(PICTURE) * 3 + request_bytes(PICTURE, headers="Connection: close\r\n")
        )
        assert read_to_end(connection).count(b"HTTP/1.1 200") == 4


def test_connections_spread_evenly_and_metrics_add_up(strict):
    before = strict.metric("requests_total", model="tiny", status="200")
    clients = [httpx.Client(base_url=strict.url, trust_env=False, verify=False) for _ in range(12)]

    def shares():
        return [each.value for each in strict.samples() if each.name == "fusedet_connections"]

    assert all(client.post("/v1/detect", content=PICTURE).is_success for client in clients)
    assert sorted(eventually(lambda: sum(found := shares()) == 13 and found)) == [4, 4, 5]
    assert strict.metric("requests_total", model="tiny", status="200") == before + 12
    assert strict.metric("request_seconds_bucket", le="+Inf") == before + 12
    assert strict.metric("batch_size_sum") == strict.metric("images_total")
    assert all(each.name.startswith("fusedet_") for each in strict.samples())


def test_decoded_pixels_are_bounded_across_processes(strict):
    """Each of these 0.1 MB files takes about 400 MB to decode, and the limit admits one."""
    bomb, children, peak = blank(6200, 6200, "PNG"), strict.children("http"), 0
    at_rest = sum(child.memory_info().rss for child in children)
    with ThreadPoolExecutor(6) as threads:
        replies = [threads.submit(strict.post, bomb) for _ in range(6)]
        while not all(reply.done() for reply in replies):
            grown = [child.memory_info().rss - at_rest / 3 > 140e6 for child in children]
            peak = max(peak, sum(grown))
            time.sleep(0.01)
    assert [reply.result().status_code for reply in replies] == [200] * 6 and peak == 1


def test_users_text_stays_text(strict):
    series = len(strict.samples())
    reply = strict.client.post('/v1/models/a%0A"b%1B/detect', headers={"x-request-id": "a b<"})
    assert_refused(reply, 404, "unknown_model")
    assert reply.headers["x-request-id"].isalnum() and len(strict.samples()) == series
    assert (
        strict.client.get("/readyz", headers={"x-request-id": "mine-1"}).headers["x-request-id"]
        == "mine-1"
    )
    eventually(lambda: strict.logged("mine-1"))
    (event,) = (
        each for each in strict.events() if each.get("request_id") == reply.headers["x-request-id"]
    )
    assert (event["path"], event["status"]) == ('/v1/models/a\n"b\x1b/detect', 404)


def test_old_connections_are_asked_to_close(tiny):
    with Server("--model", tiny, "--backend", "cpu", "--max-connection-age", 0.5) as server:
        eventually(lambda: server.post(PICTURE).headers.get("connection") == "close", 10)
        assert "connection" not in server.post(PICTURE).headers


def test_api_keys_guard_all_but_probes_and_metrics(tiny, tmp_path):
    (file := tmp_path / "keys").write_bytes(b"from-file\r\n\r\n")
    with Server(
        "--model",
        tiny,
        "--backend",
        "cpu",
        "--api-key-file",
        file,
        "--access-log",
        FUSEDET_API_KEY="one,two",
    ) as server:
        for path in ("/v1/models", "/v1/detect", "/openapi.json", "/metrics/../v1/models"):
            assert_refused(server.client.get(path), 401, "unauthorized")
        for wrong in ({}, {"x-api-key": "on"}, {"x-api-key": ""}, {"authorization": "Basic one"}):
            assert_refused(
                server.client.post("/v1/detect", content=PICTURE, headers=wrong),
                401,
                "unauthorized",
            )
        for right in ({"x-api-key": "two"}, {"authorization": "bearer from-file"}):
            assert server.client.post("/v1/detect", content=PICTURE, headers=right).is_success
        assert all(
            server.client.get(path).is_success for path in ("/healthz", "/readyz", "/metrics")
        )
        assert not server.logged("from-file")
