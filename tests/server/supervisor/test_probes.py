"""Probes that the supervisor answers itself."""

import socket
import time
from contextlib import contextmanager

import httptools
import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusedet.server.supervisor.pending import PendingConnections
from fusedet.server.supervisor.probes import probed_path
from tests.support.server import Server, eventually, read_to_end

PATHS = ["/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"]
KUBELET = (
    b"GET /readyz HTTP/1.1\r\nHost: 10.0.0.7:8000\r\nUser-Agent: kube-probe/1.34\r\n"
    b"Accept: */*\r\nConnection: close\r\n\r\n"
)


@pytest.fixture(scope="module")
def server(tiny):
    arguments = ["--backend", "cpu", "--http-processes", 1, "--access-log", "--api-key", "secret"]
    with Server("--model", tiny, *arguments) as running:
        yield running


@contextmanager
def frozen(process):
    process.suspend()
    try:
        yield
    finally:
        process.resume()


def get(server, path, **headers):
    return httpx.get(server.url + path, headers=headers, trust_env=False, verify=False)


@pytest.mark.parametrize("path", PATHS)
def test_a_probe_gets_the_routes_answer_with_no_http_process(server, path):
    usual = get(server, path, **{"x-request-id": "mine"})
    with frozen(*server.children("http")):
        quick = get(server, path)
    assert (quick.status_code, quick.content) == (200, usual.content)
    assert set(quick.headers) == {*usual.headers, "connection"}
    assert usual.headers["x-request-id"] == "mine"
    assert eventually(lambda: server.logged(f"{quick.headers['x-request-id']}.*{path}"))


def test_a_probe_in_pieces_or_with_more_behind_it_loses_nothing(server):
    with server.connect() as connection:
        connection.sendall(KUBELET[:30])
        time.sleep(0.1)
        connection.sendall(KUBELET[30:])
        assert read_to_end(connection).startswith(b"HTTP/1.1 200")
    with server.connect() as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\n\r\n" + KUBELET)
        assert read_to_end(connection).count(b"HTTP/1.1 200") == 2


def test_a_new_connections_probe_fails_while_a_process_restarts(server):
    server.children("inference")[0].kill()
    reply = eventually(lambda: (found := get(server, "/readyz")).status_code != 200 and found)
    assert (reply.status_code, reply.json()["error"]["code"]) == (503, "not_ready")
    eventually(lambda: get(server, "/readyz").is_success)


def test_a_pending_connection_is_due_on_its_first_bytes_or_after_a_while():
    pending, (talker, talking), (idler, idling) = (
        PendingConnections(),
        socket.socketpair(),
        socket.socketpair(),
    )
    with talker, talking, idler, idling:
        pending.add(idler)
        pending.add(talker)
        talking.send(b"G")
        assert next(pending.take_due()) is talker
        assert eventually(lambda: list(pending.take_due())) == [idler]


class Parsed:
    def __init__(self, request):
        self.urls, self.names, self.ended = [], set(), 0
        httptools.HttpRequestParser(self).feed_data(request)

    def on_url(self, url):
        self.urls.append(url)

    def on_header(self, name, _):
        self.names.add(name.lower())

    def on_message_complete(self):
        self.ended += 1


INSERTS = [b"\r\nContent-Length: 1", b"\r\nX-Request-ID: a", b"\r\nUpgrade: h2c", b"\r\n", KUBELET]


@given(
    st.integers(0, len(KUBELET)),
    st.integers(0, 3),
    st.sampled_from(INSERTS) | st.binary(max_size=2),
)
def test_only_one_whole_plain_request_counts_as_a_probe(at, cut, insert):
    assert probed_path(KUBELET) == b"/readyz"
    request = KUBELET[:at] + insert + KUBELET[at + cut :]
    if path := probed_path(request):
        parsed = Parsed(request)
        assert (parsed.urls, parsed.ended) == ([path], 1)
        assert not parsed.names & {b"content-length", b"x-request-id", b"upgrade"}
