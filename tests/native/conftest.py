import numpy as np
import pytest

from tests.native.harness import Emulator, Gpu


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return Emulator() if request.param == "emulator" else Gpu()


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def gpu():
    return Gpu()
