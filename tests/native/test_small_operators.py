import numpy as np
import pytest

from fusedet.core.errors import GpuError
from fusedet.ops.library import FeatureMap
from tests.native.harness import unwritten
from tests.support import references


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("shape", [(0,), (3, 0, 2), (1,), (7,), (32,), (1, 10), (4099,)])
def test_sigmoid_mul(device, random, dtype, shape):
    a, b = random.normal(0, 4, (2, *shape)).astype(dtype)
    for second in (b, a):
        out = np.full(shape, np.nan, dtype)
        device.run("SigmoidMul_TRT", [a, second], [out])
        tolerance = 1e-3 if dtype == np.float16 else 1e-5
        np.testing.assert_allclose(out, references.sigmoid(a) * second, tolerance, 1e-7)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_sigmoid_mul_at_the_extremes(device, dtype):
    a, out = np.array([-6e4, -100, 0, 100, 6e4], dtype), np.empty(5, dtype)
    device.run("SigmoidMul_TRT", [a, a], [out])
    np.testing.assert_allclose(out, a.clip(0), atol=1e-30)


@pytest.mark.parametrize("channels", [3, 16, 21])
def test_sigmoid_mul_channel_last(device, random, channels):
    a, b = (FeatureMap.of(random.normal(0, 3, (2, channels, 3, 5))) for _ in range(2))
    out = unwritten(2, channels, 3, 5)
    device.run("SigmoidMul_TRT", [a, b], [out])
    np.testing.assert_allclose(out.values, references.sigmoid(a.values) * b.values, 1e-3, 1e-7)


def test_sigmoid_mul_refuses_to_broadcast(device):
    with pytest.raises(GpuError, match="differ in shape"):
        device.run("SigmoidMul_TRT", [np.ones(4, "f4"), np.ones(1, "f4")], [np.ones(4, "f4")])


@pytest.mark.parametrize("size", [(1, 1), (3, 7), (8, 10)])
def test_attention(device, random, size):
    features = FeatureMap.of(random.normal(0, 1.5, (2, 256, *size)))
    query, key, value = np.split(features.values.reshape(2, 2, 128, -1), [32, 64], 2)
    shares = references.softmax(key.swapaxes(2, 3) @ query * 0.18, 2)
    out = unwritten(2, 128, *size)
    device.run("PixelAttention_TRT", [features], [out], heads=2, scale=0.18)
    np.testing.assert_allclose(out.values, (value @ shares).reshape(2, 128, *size), atol=5e-3)
