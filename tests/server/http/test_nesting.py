"""JSON that is nested far deeper than any parameter."""

import base64

import pytest

from tests.support.images import blank
from tests.support.server import Server

IMAGE = base64.b64encode(blank(16, 16)).decode()
TENSOR = '{"name": "encoded_images", "datatype": "BYTES", "shape": [1], "data": %s}'
BODIES = {
    "/v1/detect": ['{"image": "I", "conf": X}', '{"image": "I", "classes": X}', '{"image": X}'],
    "/predict": ['{"image": "I", "normalize": X}', '{"image": "I", "other": X}'],
    "/v1/vision/detection": ['{"image": "I", "min_confidence": X}', '{"image": X, "api_key": X}'],
    "/v2/models/tiny/infer": [
        '{"inputs": [' + TENSOR % '["I"]' + '], "parameters": {"classes": X}}',
        '{"inputs": [' + TENSOR % "X" + "]}",
        '{"inputs": X}',
    ],
}


@pytest.fixture(scope="module")
def server(tiny):
    with Server("--model", tiny, "--backend", "cpu") as server:
        yield server


@pytest.mark.parametrize("depth", [3, 1000, 5000])
@pytest.mark.parametrize("ends", [("[", "]"), ('{"a":', "}")])
def test_it_is_a_bad_request(server, depth, ends):
    nested = ends[0] * depth + "1" + ends[1] * depth
    for path, bodies in BODIES.items():
        for body in bodies:
            content = body.replace(": X", f": {nested}").replace('"I"', f'"{IMAGE}"')
            reply = server.client.post(path, content=content)
            assert reply.status_code == 400 and len(reply.text) < 400, (path, body, reply.text)
