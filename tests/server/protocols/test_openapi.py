import subprocess
import sys

import pytest

from fusedet.server.protocols.native import reply_schema
from fusedet.tasks.detect import DetectTask
from tests.support.images import encode, noise
from tests.support.server import Server

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance"
CHECKS += ",response_schema_conformance"


@pytest.fixture(scope="module")
def small(tiny):
    with Server("--model", tiny, "--backend", "cpu", "--log-level", "info") as running:
        yield running


def test_schemathesis_finds_no_departure_from_the_document(small, tmp_path):
    pytest.importorskip("schemathesis")
    command = [
        sys.executable,
        "-c",
        "from schemathesis.cli import schemathesis; schemathesis()",
        "run",
    ]
    command += [
        f"{small.url}/openapi.json",
        "--checks",
        CHECKS,
        "--seed",
        "1",
        "--max-examples",
        "60",
    ]
    done = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, env={"no_proxy": "*"}
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert small.metric("refusals_total", code="invalid_parameter") > 0


def test_a_real_reply_is_exactly_what_the_document_describes(small):
    reply = small.post(encode(noise()))
    parsed = reply_schema(DetectTask).model_validate_json(reply.content, strict=True)
    assert (
        parsed.images[0].results
        and parsed.model_dump(mode="json", by_alias=True, exclude_none=True) == reply.json()
    )
    assert "swagger" in small.client.get("/docs").text
