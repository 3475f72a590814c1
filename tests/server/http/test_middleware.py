"""Tracing and CORS."""

import http.server
import threading

import numpy as np
import pytest
import tritonclient.grpc as triton
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.server.protocols.test_triton import grpc_address
from tests.support.images import blank
from tests.support.server import Server, run_fusedet

SITE = "https://app.example"
STAGES = ["upload", "decode", "queue", "preprocess", "inference", "postprocess"]


class Collector(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        for each in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.server.spans += [span for scope in each.scope_spans for span in scope.spans]
        self.send_response(200 if self.path == "/v1/traces" else 404)
        self.end_headers()


def parent(number, flags="01"):
    return {"traceparent": f"00-{number:032x}-{number:016x}-{flags}"}


def test_each_stage_is_a_span_in_the_callers_trace(tiny):
    with http.server.HTTPServer(("127.0.0.1", 0), Collector) as collector:
        collector.spans, endpoint = [], f"http://127.0.0.1:{collector.server_port}"
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        flags = "--backend", "cpu", "--trace-endpoint", endpoint, "--grpc-port", 0
        with Server("--model", tiny, *flags, no_proxy="*") as server:
            for headers in (parent(1), parent(3, flags="00")):
                assert server.client.post("/v1/detect", content=blank(), headers=headers).is_success
            files = triton.InferInput("encoded_images", [1], "BYTES")
            files.set_data_from_numpy(np.array([blank()], object))
            with triton.InferenceServerClient(grpc_address(server)) as client:
                client.infer(tiny.stem, [files], headers=parent(2))
        collector.shutdown()
    assert len(collector.spans) == 2 * (1 + len(STAGES))
    for number in (1, 2):
        *stages, request = (s for s in collector.spans if s.trace_id == number.to_bytes(16, "big"))
        assert request.parent_span_id == number.to_bytes(8, "big")
        assert [(s.name, s.parent_span_id) for s in stages] == [
            (n, request.span_id) for n in STAGES
        ]
        assert stages[-1].end_time_unix_nano <= request.end_time_unix_nano


def test_only_the_named_sites_pages_may_read_replies(tiny):
    flags = "--backend", "cpu", "--api-key", "key", "--cors-origin", "https://App.example:443/"
    with Server("--model", tiny, *flags) as server:
        for site, expected in ((SITE, SITE), ("https://other.example", None)):
            asking = {
                "Access-Control-Request-Method": "POST",
                "Access-Control-Request-Headers": "x-api-key",
            }
            preflight = server.client.options("/v1/detect", headers={"Origin": site, **asking})
            refused = server.client.post("/v1/detect", content=blank(), headers={"Origin": site})
            assert (preflight.is_success, refused.status_code) == (bool(expected), 401)
            for reply in (preflight, refused):
                assert reply.headers.get("Access-Control-Allow-Origin") == expected


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--cors-origin", "app.example"),
        ("--cors-origin", f"{SITE}/page"),
        ("--trace-endpoint", "host:4317"),
    ],
)
def test_a_value_that_could_never_work_is_refused(option, value):
    done = run_fusedet("serve", option, value)
    assert done.returncode == 2 and "such as http" in done.stderr
