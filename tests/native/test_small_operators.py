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


def sampled(cells, x, y):
    """Bilinear, with zeros outside. `cells` is [height, width, channels]."""
    height, width = cells.shape[:2]
    across = (1 - np.abs((x + 1) * width / 2 - 0.5 - np.arange(width))).clip(0)
    down = (1 - np.abs((y + 1) * height / 2 - 0.5 - np.arange(height))).clip(0)
    return np.einsum("y,x,yxc->c", down, across, cells)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    ("heads", "channels", "levels"),
    [(8, 32, [(5, 7, 3), (3, 4, 6), (1, 2, 3)]), (3, 8, [(4, 4, 2)])],
)
def test_deformable_attention(device, random, dtype, heads, channels, levels):
    batch, queries, cells = 2, 7, [height * width for height, width, _ in levels]
    level_of = np.repeat(range(len(levels)), [level[2] for level in levels])
    values = random.normal(0, 1, (batch, sum(cells), heads, channels)).astype(dtype)
    weights = random.random((batch * heads, 1, queries, len(level_of))).astype(dtype)
    grid = random.uniform(-1.4, 1.4, (batch * heads, queries, len(level_of), 2)).astype("f4")
    grid[0, :4, 0] = (-1, -1), (1, 1), (1e30, 0), (0, -np.inf)
    maps, expected = (
        np.split(values, np.cumsum(cells), 1),
        np.zeros((batch, queries, heads, channels)),
    )
    for row, query, point in np.ndindex(grid.shape[:3]):
        (image, head), level = divmod(row, heads), level_of[point]
        own = maps[level][image, :, head].reshape(*levels[level][:2], channels)
        sample = sampled(own, *grid[row, query, point])
        expected[image, query, head] += weights[row, 0, query, point] * sample
    out = np.full((batch, queries, heads * channels), np.nan, dtype)
    sizes = {"levels": np.ravel(levels).tolist(), "heads": heads, "channels": channels}
    device.run("DeformableAttention_TRT", [values, weights, grid], [out], **sizes)
    tolerance = 2e-3 if dtype == np.float16 else 1e-5
    np.testing.assert_allclose(out, expected.reshape(out.shape), tolerance, tolerance)
    with pytest.raises(GpuError, match="must fit levels"):
        device.run("DeformableAttention_TRT", [values[:, 1:].copy(), weights, grid], [out], **sizes)


@pytest.mark.parametrize("size", [(1, 1), (3, 7), (8, 10)])
def test_attention(device, random, size):
    features = FeatureMap.of(random.normal(0, 1.5, (2, 256, *size)))
    query, key, value = np.split(features.values.reshape(2, 2, 128, -1), [32, 64], 2)
    shares = references.softmax(key.swapaxes(2, 3) @ query * 0.18, 2)
    out = unwritten(2, 128, *size)
    device.run("PixelAttention_TRT", [features], [out], heads=2, scale=0.18)
    np.testing.assert_allclose(out.values, (value @ shares).reshape(2, 128, *size), atol=5e-3)


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (70, 21), (9, 100), (32, 32)])
def test_multi_head_attention(device, random, queries, keys):
    inputs = [random.normal(0, 1.5, (2, n, 96)).astype(np.float16) for n in (queries, keys, keys)]
    query, key, value = (each.reshape(2, -1, 3, 32).astype(float) for each in inputs)
    shares = references.softmax(np.einsum("bqhc,bkhc->bhqk", query, key) * 0.18, 3)
    out = np.full_like(inputs[0], np.nan)
    device.run("MultiHeadAttention_TRT", inputs, [out], heads=3, scale=0.18)
    expected = np.einsum("bhqk,bkhc->bqhc", shares, value)
    np.testing.assert_allclose(out, expected.reshape(out.shape), atol=5e-3)
    with pytest.raises(GpuError, match="each input must be"):
        device.run("MultiHeadAttention_TRT", inputs, [out], heads=2, scale=0.18)
