import numpy as np
import pytest

from fusedet.core.errors import GpuError
from fusedet.ops.library import FeatureMap
from tests.native.harness import unwritten
from tests.support import references


def halves(random, *shape, scale=1.0):
    return random.normal(0, scale, shape).astype(np.float16).astype(np.float64)


def check(device, random, inputs, sources, out, kernel, stride=1, **options):
    silu, depthwise = options.get("silu", 1), options.get("depthwise", 0)
    residual, start = options.get("residual", (-1, 0))
    parts = [
        inputs[index][:, first : first + count].repeat(1 + up, 2).repeat(1 + up, 3)
        for index, first, count, up in sources
    ]
    joined = np.concatenate(parts, 1)
    depth = 1 if depthwise else joined.shape[1]
    weights = halves(random, out, depth, kernel, kernel, scale=depth**-0.5 / kernel)
    bias = halves(random, out)
    expected = references.convolve(joined, weights, bias, stride, depthwise)
    expected = references.silu(expected) if silu else expected
    if residual >= 0:
        expected = expected + inputs[residual][:, start : start + out]
    result = unwritten(*expected.shape)
    device.run(
        "FusedConv_TRT",
        [FeatureMap.of(each) for each in inputs],
        [result],
        sources=sources,
        residual=[residual, start],
        out_shape=expected.shape[1:],
        kernel=kernel,
        stride=stride,
        depthwise=depthwise,
        silu=silu,
        weights=weights,
        bias=bias,
    )
    np.testing.assert_allclose(result.values, expected, atol=6e-3, rtol=2e-3)


@pytest.mark.parametrize(("kernel", "stride"), [(1, 1), (3, 1), (3, 2)])
@pytest.mark.parametrize(
    ("channels", "out"),
    [
        (8, 16),
        (16, 8),
        (24, 32),
        (32, 48),
        (64, 64),
        (40, 80),
        (16, 96),
        (72, 128),
        (16, 3),
        (8, 200),
    ],
)
def test_plain_convolution(device, random, channels, out, kernel, stride):
    inputs = [halves(random, 2, channels, 7, 9)]
    check(device, random, inputs, [(0, 0, channels, 0)], out, kernel, stride)


@pytest.mark.parametrize("kernel", [1, 3])
def test_ranges_of_several_tensors_with_a_residual(device, random, kernel):
    inputs = [halves(random, 3, channels, 5, 6) for channels in (32, 8, 43)]
    sources = [(0, 16, 16, 0), (1, 0, 8, 0), (0, 0, 8, 0), (2, 8, 32, 0)]
    check(device, random, inputs, sources, 32, kernel, residual=(2, 8))


def test_upsampled_source_with_no_activation(device, random):
    inputs = [halves(random, 2, 24, 3, 5), halves(random, 2, 16, 6, 10)]
    check(device, random, inputs, [(0, 0, 24, 1), (1, 0, 16, 0)], 64, 1, silu=0)


@pytest.mark.parametrize("size", [(1, 1), (5, 7), (8, 20)])
def test_depthwise(device, random, size):
    inputs = [halves(random, 2, 48, *size), halves(random, 2, 24, *size)]
    sources = [(0, 8, 8, 0), (0, 32, 16, 0)]
    check(device, random, inputs, sources, 24, 3, depthwise=1, residual=(1, 0))


@pytest.mark.gpu
@pytest.mark.parametrize("batch", [1, 16])
@pytest.mark.parametrize(
    ("channels", "out", "kernel", "stride", "side"),
    [
        (16, 32, 3, 2, 160),
        (16, 8, 3, 1, 80),
        (48, 64, 1, 1, 80),
        (64, 64, 3, 1, 40),
        (32, 64, 3, 1, 60),  # At batch 16, a warp takes 8 tiles of pixels,
        (256, 128, 1, 1, 41),  # as it does here.
        (80, 80, 1, 1, 40),
        (128, 256, 3, 2, 20),
        (384, 256, 1, 1, 20),
    ],
)
def test_full_sizes(gpu, random, batch, channels, out, kernel, stride, side):
    inputs = [halves(random, batch, channels, side, side)]
    check(gpu, random, inputs, [(0, 0, channels, 0)], out, kernel, stride)


@pytest.mark.parametrize(("channels", "size"), [(16, (8, 70)), (24, (7, 5)), (8, (1, 1))])
def test_stem(device, random, channels, size):
    pixels = random.integers(0, 256, (2, *size, 4), np.uint8)
    pixels[..., 3] = 0
    weights, bias = halves(random, channels, 3, 3, 3), halves(random, channels)
    planes = pixels[..., :3].transpose(0, 3, 1, 2) / 255
    expected = references.silu(references.convolve(planes, weights, bias, 2))
    result = unwritten(*expected.shape)
    attributes = {"out_shape": expected.shape[1:], "weights": weights, "bias": bias}
    device.run("PixelStem_TRT", [pixels.view(np.int32)[..., 0].copy()], [result], **attributes)
    np.testing.assert_allclose(result.values, expected, atol=6e-3, rtol=2e-3)


@pytest.mark.parametrize(
    ("channels", "size"), [(64, (16, 32)), (16, (35, 70)), (80, (6, 17)), (16, (1, 1))]
)
def test_resnet_stem(device, random, channels, size):
    pixels = random.integers(0, 256, (2, *size, 4), np.uint8)
    pixels[..., 3] = 0
    weights, bias = halves(random, channels, 3, 7, 7) / 4, halves(random, channels)
    mean, std = np.array([0.485, 0.2, 0.9]), np.array([0.229, 0.5, 0.3])
    planes = ((pixels[..., :3] / 255 - mean) / std).transpose(0, 3, 1, 2)
    expected = references.max_pool(references.convolve(planes, weights, bias, 2).clip(0))
    result = unwritten(*expected.shape)
    attributes = {"mean": mean, "std": std, "weights": weights, "bias": bias}
    device.run("ResNetStem_TRT", [pixels.view(np.int32)[..., 0].copy()], [result], **attributes)
    np.testing.assert_allclose(result.values, expected, atol=6e-3, rtol=2e-3)


def test_weights_of_the_wrong_size_are_refused(device):
    attributes = {"out_shape": (8, 1, 1), "weights": np.zeros(5), "bias": np.zeros(8)}
    with pytest.raises(GpuError, match="wrong size"):
        device.run(
            "PixelStem_TRT", [np.zeros((1, 1, 1), "i4")], [unwritten(1, 8, 1, 1)], **attributes
        )
