import pytest

from tests.support import data
from tests.support.backends import BACKENDS, backend_arguments
from tests.support.server import Server


@pytest.fixture(scope="module", params=BACKENDS)
def server(request):
    """Real weights, behind two HTTP processes."""
    with Server(*backend_arguments(request.param), "--http-processes", 2) as running:
        running.on_gpu = request.param != "cpu"
        yield running


@pytest.fixture(scope="session")
def bus():
    return data.bus()
