import os
from unittest import mock

import pytest

import fusedet
from tests.support import data
from tests.support.backends import BACKENDS, backend_arguments, plugin_library
from tests.support.server import Server, environment


@pytest.fixture(scope="module", params=BACKENDS)
def pair(request):
    arguments, on_gpu = backend_arguments(request.param), request.param != "cpu"
    loading = (
        {"backend": "tensorrt", "plugin_libraries": [plugin_library()]}
        if on_gpu
        else {"backend": "cpu"}
    )
    with (
        mock.patch.dict(os.environ, environment()),
        Server(*arguments, "--http-processes", 1, "--api-key", "secret") as server,
        fusedet.Detector(data.weights(), **loading) as detector,
        fusedet.Client(server.url, api_key="secret") as client,
    ):
        yield {"detector": detector, "client": client, "url": server.url}


@pytest.fixture(params=["detector", "client"])
def either(pair, request):
    return pair[request.param]
