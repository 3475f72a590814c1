import numpy as np
import pytest

from fusedet.builder.tuning.tactics import candidates
from fusedet.core.errors import GpuError
from fusedet.ops.library import FeatureMap
from fusedet.ops.tiled_conv import After, Before, Tactic
from tests.native.harness import unwritten
from tests.native.test_convolutions import halves
from tests.support import references


class Layer:
    """Random inputs and weights, with the result in float64."""

    def __init__(self, random, sources, channels, kernel=1, stride=1, size=(2, 6, 10), **options):
        """`sources` is a number of channels, or (tensor's channels, start, count, upsampled)s."""
        self._random, self._stored = random, []
        before, (after, out) = options.get("before", 0), options.get("after", (0, channels))
        if isinstance(sources, int):
            sources = [(sources, 0, sources, 0)]
        x = (
            self._pixels(size, sources[0][2])
            if before == Before.PIXELS
            else self._join(size, sources)
        )
        if before == Before.DEPTHWISE:
            x = self._convolve(x, x.shape[1], 3, depthwise=True)
        x = self._convolve(x, channels, kernel, stride, silu=options.get("silu", 1))
        if after:
            x = self._convolve(x, out, 1, silu=after == After.SILU)
        self.attributes = {
            "sources": [n for index, each in enumerate(sources) for n in (index, *each[1:])],
            "residual": [len(self.inputs), 8] if options.get("residual") else [-1, 0],
            "out_shape": x.shape[1:],
            "kernel": kernel,
            "stride": stride,
            "silu": options.get("silu", 1),
            "before": before,
            "channels": channels,
            "after": after,
            "reach": -1,
            "weights": np.concatenate([weights.ravel() for weights, _ in self._stored]),
            "bias": np.concatenate([bias for _, bias in self._stored]),
        }
        if options.get("residual"):
            skip = halves(random, len(x), out + 8, *x.shape[2:])
            self.inputs.append(FeatureMap.of(skip))
            x = x + skip[:, 8:]
        self.expected = x

    def run(self, device, *tactics):
        result, rows = unwritten(*self.expected.shape), [(n, *t) for n, t in enumerate(tactics, 1)]
        device.run("TiledConv_TRT", self.inputs, [result], **self.attributes, tactics=rows)
        return result.values

    def check(self, device, *tactics):
        np.testing.assert_allclose(values := self.run(device, *tactics), self.expected, 2e-3, 6e-3)
        return values

    def _pixels(self, size, channels):
        pixels = self._random.integers(0, 256, (*size, 4), np.uint8)
        self.inputs = [pixels.view(np.int32)[..., 0].copy()]
        return self._convolve(pixels[..., :3].transpose(0, 3, 1, 2) / 255, channels, 3, 2)

    def _join(self, size, sources):
        self.inputs, parts = [], []
        for channels, start, count, up in sources:
            values = halves(self._random, size[0], channels, size[1] >> up, size[2] >> up)
            self.inputs.append(FeatureMap.of(values))
            parts.append(values[:, start : start + count].repeat(1 + up, 2).repeat(1 + up, 3))
        return np.concatenate(parts, 1)

    def _convolve(self, x, out, kernel, stride=1, depthwise=False, silu=True):
        depth = 1 if depthwise else x.shape[1]
        weights = halves(self._random, out, depth, kernel, kernel, scale=depth**-0.5 / kernel)
        self._stored.append((weights, bias := halves(self._random, out)))
        summed = references.convolve(x, weights, bias, stride, depthwise)
        return references.silu(summed) if silu else summed


_RANGES = [(32, 16, 16, 0), (8, 0, 8, 0), (43, 8, 32, 0)]
_TALL = {"size": (3, 10, 10)}
CASES = {
    "1x1": ((48, 64), _TALL, (64, 1, 1, 1, 32, 3, 1)),
    "1x1 in blocks": ((72, 72), {"silu": 0}, (32, 2, 1, 1, 64, 2, 0)),
    "1x1 of ranges": ((_RANGES, 80), {"residual": 1}, (80, 1, 2, 1, 64, 5, 0)),
    "1x1 upsampled": (([(24, 0, 24, 1), (16, 0, 16, 0)], 200), {}, (256, 1, 1, 1, 32, 4, 0)),
    "1x1 twice": ((16, 80), {"after": (After.LINEAR, 3)}, (80, 2, 1, 1, 32, 2, 1)),
    "3x3": ((8, 16, 3), {**_TALL, "residual": 1}, (16, 1, 1, 4, 16, 4, 1)),
    "3x3 of ranges": ((_RANGES, 24, 3), {}, (16, 2, 1, 10, 32, 2, 0)),
    "3x3 halving": ((24, 64, 3, 2), {"size": (3, 12, 10)}, (64, 1, 1, 3, 16, 3, 0)),
    "3x3 and 1x1": ((16, 104, 3), {"after": (After.SILU, 128)}, (128, 1, 1, 16, 16, 2, 1)),
    "separable": ((40, 80), {"before": Before.DEPTHWISE}, (64, 2, 1, 8, 32, 2, 0)),
    "separable and 1x1": (
        (16, 80),
        {**_TALL, "before": Before.DEPTHWISE, "after": (After.LINEAR, 80)},
        (80, 1, 1, 5, 16, 3, 1),
    ),
    "stem": (
        (24, 32, 3, 2),
        {"before": Before.PIXELS, "size": (2, 32, 40)},
        (32, 2, 1, 16, 32, 2, 0),
    ),
    "stem and 1x1": (
        (16, 32, 3, 2),
        {"before": Before.PIXELS, "size": (2, 32, 80), "after": (After.SILU, 32)},
        (32, 1, 1, 16, 16, 3, 1),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_each_form(device, random, case):
    arguments, options, tactic = CASES[case]
    Layer(random, *arguments, **options).check(device, tactic)


def test_the_batch_chooses_the_tactic_and_one_that_does_not_fit_is_refused(device, random):
    good, too_deep = Tactic(32, 1, 1, 1, 32, 2, 1), Tactic(32, 1, 1, 1, 512, 2, 1)
    Layer(random, 8, 8, size=(1, 2, 2)).check(device, good, too_deep)
    Layer(random, 8, 8, size=(3, 2, 2)).check(device, too_deep, good)
    with pytest.raises(GpuError, match="invalid"):
        Layer(random, 8, 8, size=(2, 2, 2)).run(device, good, too_deep, good)


@pytest.mark.parametrize(("kernel", "reach"), [(1, 0), (3, 0), (3, 1)])
def test_only_the_tiles_in_reach_of_a_mark_are_computed(device, random, kernel, reach):
    layer, marks = Layer(random, 8, 32, kernel, size=(2, 16, 24)), [(0, 7, 8), (1, 15, 23)]
    layer.inputs.append(needed := np.zeros((2, 16, 24), np.int32))
    needed[tuple(zip(*marks, strict=True))], layer.attributes["reach"] = 1, reach
    values = layer.run(device, (32, 1, 1, 8, 32, 3, 0))
    for image, y, x in marks:
        near = np.s_[image, :, y - reach : y + reach + 1, x - reach : x + reach + 1]
        np.testing.assert_allclose(values[near], layer.expected[near], 2e-3, 6e-3)
    assert np.isnan(values[1, :, :6]).all()


@pytest.mark.parametrize("classes", [1, 80, 43])
def test_passing_anchors(device, random, classes):
    logits, conf = halves(random, 3, classes, 9, 11) - 2, np.array([0.45, 0, 0.2], "f4")
    needed = np.full((3, 9, 11), 7, np.int32)
    device.run("PassingAnchors_TRT", [FeatureMap.of(logits), conf], [needed])
    expected = 1 / (1 + np.exp(-logits.max(1))) > conf[:, None, None]
    assert 0 < expected.mean() < 1 and (needed == expected).all()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ((96, 128), {"size": (24, 40, 40)}),
        ((384, 256), {"size": (8, 40, 40)}),
        ((16, 8, 3), {"size": (8, 160, 160)}),
        ((64, 64, 3), {"size": (16, 40, 40), "after": (After.LINEAR, 64)}),
        ((128, 128, 3, 2), {"size": (16, 40, 40), "residual": 1}),
        ((80, 80), {"size": (16, 40, 40), "before": 1, "after": (After.LINEAR, 80)}),
        ((16, 32, 3, 2), {"size": (2, 640, 640), "before": 2, "after": (After.SILU, 32)}),
    ],
)
def test_every_tactic_gives_the_same_result_at_full_size(gpu, random, arguments, options):
    layer = Layer(random, *arguments, **options)
    tactics, ran = candidates(layer.attributes), 0
    first = {}  # by the block's channels, which set the order of a following layer's sums
    for tactic in tactics[:: -(-len(tactics) // 24)]:
        try:
            values = (layer.run if tactic.channels in first else layer.check)(gpu, tactic)
        except GpuError as error:
            assert "invalid argument" in str(error)  # It needs too much shared memory.
        else:
            assert np.array_equal(first.setdefault(tactic.channels, values), values), tactic
            ran += 1
    assert ran > 3
