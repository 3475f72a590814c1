import pytest

from tests.support.backends import backend_arguments
from tests.support.data import assert_bus_table, bus
from tests.support.server import Server

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("recipe", ["tuned", "standard"])
def test_a_wrong_sigmoid_mul_breaks_the_same_engine(recipe):
    with Server(
        *backend_arguments(recipe, "mutant"), "--http-processes", 1, "--max-batch", 2
    ) as server:
        results = server.detect(bus())
    print(recipe, [(each["name"], each["confidence"]) for each in results[:8]])
    with pytest.raises(AssertionError):
        assert_bus_table(results, confidence=0.1, pixels=20)
