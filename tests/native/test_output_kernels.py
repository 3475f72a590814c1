"""Rotated NMS and masks, through the classes that a worker uses, against the CPU backend's."""

import functools

import cv2
import numpy as np
import pytest

from fusedet.runtime.backend import BatchOutput
from fusedet.runtime.cpu.masks import render_masks
from fusedet.runtime.cpu.rotated_nms import select_rotated
from fusedet.runtime.gpu import cuda, masks, rotated_nms
from fusedet.runtime.masks import add_masks
from fusedet.spec.detector_io import DetectorIO, Extras
from fusedet.spec.params import AS_BITS, AS_OUTLINES
from fusedet.vision.geometry import place_image
from fusedet.vision.masks import outlines, read_masks
from tests.native import emulated_cuda
from tests.native.harness import Emulator
from tests.native.test_detect_head import REQUESTS, request_inputs


@pytest.fixture
def stream(device, monkeypatch):
    if not isinstance(device, Emulator):
        return cuda.Stream()
    emulated_cuda.install(monkeypatch, masks, rotated_nms)
    return emulated_cuda.Stream()


def test_rotated_nms_keeps_what_the_cpu_keeps(device, stream, random):
    batch, anchors, classes = len(REQUESTS), 600, 3
    outputs = {
        "boxes": random.uniform((0, 0, 20, 5), (150, 150, 60, 20), (batch, anchors, 4)),
        "scores": random.random((batch, anchors, classes)).round(2),  # with many ties
        "extras": random.uniform(-1, 2, (batch, anchors, 1)),
    }
    outputs = {name: values.astype("f4") for name, values in outputs.items()}
    outputs["scores"][:, ::7] = -1
    names = "conf", "iou", "max_det", "agnostic", "class_mask"
    feeds = dict(zip(names, request_inputs(classes), strict=True))
    expected = select_rotated(outputs, feeds | {"max_det": np.full(batch, anchors)})
    outputs["scores"][:, ::7, 1:] = 1  # as OrientedHead may leave them

    selected, address = device.share(np.full((batch * anchors, 3), 77, "i4"))
    addresses = {name: device.share(values)[1] for name, values in (outputs | feeds).items()}
    layout = DetectorIO(height=64, width=64, classes=classes, candidates=anchors)
    nms = rotated_nms.RotatedNms(layout, batch, addresses | {"selected_indices": address})
    for _ in range(2):
        nms.enqueue(stream, batch)
    stream.synchronize()
    counts = np.bincount(expected[:, 0], minlength=batch)
    assert 0 < counts[2] < counts[1] / 2 and counts[1] < anchors * 6 / 7
    is_used = (np.arange(anchors) < counts[:, None]).ravel()
    np.testing.assert_array_equal(selected[is_used], expected)
    assert (selected[~is_used] == -1).all()


@pytest.mark.parametrize(("stride", "buffer_bytes"), [(4, 1 << 20), (2, 5000)])
def test_masks_are_the_cpus(device, stream, random, monkeypatch, stride, buffer_bytes):
    monkeypatch.setattr(masks, "BUFFER_BYTES", buffer_bytes)
    monkeypatch.setattr("fusedet.runtime.masks.MAX_FINE_COVER", 2)
    height, width, channels = 96, 608, 5
    extras = Extras(kind="masks", width=channels, mask_stride=stride)
    layout = DetectorIO(height=height, width=width, classes=1, candidates=9, extras=extras)
    prototypes = random.normal(0, 1, (3, channels, height // stride, width // stride)).astype("f4")
    whole, outside = (-9, -9, 700, 99), (700, 0, 800, 9)
    boxes = [whole, (3.5, 7.2, 290, 41), (600, 90, 608, 96), (5, 5, 5, 9), outside, (0, 0, 1, 1)]
    boxes += [(31, 1, 96, 66), whole, whole, (50.5, 9, 333, 77)]  # The last two are coarse.
    rows = np.hstack([boxes, random.normal(0, 1, (len(boxes), 2 + channels))]).astype("f4")
    found = BatchOutput(np.array([6, 0, 4], "i4"), rows, 0)
    jobs = np.zeros(3, [("mask_form", "u2")])

    on_cpu = functools.partial(render_masks, prototypes, rows[:, 6:], stride)
    addresses = (device.share(each)[1] for each in (prototypes, rows))
    render = masks.MaskRenderer(layout, 3, stream, *addresses).render
    expected = add_masks(found, jobs, layout, on_cpu)
    actual = add_masks(found, jobs, layout, functools.partial(render, stream.synchronize))
    assert actual.counts.tolist() == expected.counts.tolist()
    assert 0.4 < np.unpackbits(expected.rows).mean() < 0.6 and len(expected.rows) > 15_000
    assert np.unpackbits(actual.rows ^ expected.rows).sum() <= 2  # where a sum rounds to zero


def traced(device, stream, pictures):
    """Each picture of cells as a mask: once as bits, and once with its outline asked for."""
    count, (height, width) = len(pictures), pictures[0].shape
    extras = Extras(kind="masks", width=count, mask_stride=1)
    layout = DetectorIO(height=height, width=width, classes=1, candidates=count, extras=extras)
    prototypes = np.array([pictures] * 2, "f4") - 0.5
    rows = np.hstack([[(0, 0, width, height, 1, 0)] * count, np.eye(count)]).astype("f4")
    found = BatchOutput(np.array([count] * 2, "i4"), np.tile(rows, (2, 1)), 0)
    jobs = np.array([AS_BITS, AS_OUTLINES], [("mask_form", "u2")])
    addresses = (device.share(each)[1] for each in (prototypes, found.rows))
    render = masks.MaskRenderer(layout, 2, stream, *addresses).render
    output = add_masks(found, jobs, layout, functools.partial(render, stream.synchronize))
    place = place_image(width, height, width, height)
    return [
        read_masks(each.data, place, (0, 0))[1] for each in np.split(output.rows, output.counts[:1])
    ]


def assert_same_outlines(bits, ours):
    for expected, actual in zip(bits, ours, strict=True):
        assert not expected.is_traced and expected.is_empty() == actual.is_empty()
        if not expected.is_empty():
            np.testing.assert_array_equal(*outlines([expected, actual]))


@pytest.mark.parametrize(("size", "blur"), [((9, 11), 0.1), ((24, 32), 0.8), ((192, 225), 7)])
@pytest.mark.parametrize("buffer_bytes", [1 << 20, 9000])
def test_outlines_are_the_cpus(device, stream, random, monkeypatch, size, blur, buffer_bytes):
    monkeypatch.setattr(masks, "BUFFER_BYTES", buffer_bytes)
    monkeypatch.setattr("fusedet.runtime.masks.SPARE_POINTS", 400)
    monkeypatch.setattr(masks, "SPARE_POINTS", 400)
    fields = [cv2.GaussianBlur(random.random(size), (0, 0), blur) for _ in range(40)]
    pictures = [each > np.quantile(each, at / 40) for at, each in enumerate(fields)]
    bits, ours = traced(device, stream, pictures)
    assert all(each.is_traced for each in ours)
    assert_same_outlines(bits, ours)


def test_outlines_of_awkward_masks(device, stream):
    y, x = np.mgrid[:200, :256]
    rings = (np.maximum(abs(x - 128), abs(y - 100)) // 9 % 2 == 1) & (abs(x - 128) < 90)
    dots = (x % 30 == 1) & (y % 30 == 1)  # more parts than are kept, all of one size
    fitting = x < 0, x >= 0, (x == 255) & (y == 199), x == y, rings, dots
    snake = (y % 2 == 0) | (x == np.where(y % 4 == 1, 255, 0))
    teeth = (x == 0) | (y % 8 == 0) | ((y % 8 == 1) & (x % 4 == 0))
    too_long = (x % 2 == 0) & (y % 2 == 0), snake, teeth
    bits, ours = traced(device, stream, [*fitting, *too_long])
    assert [each.is_traced for each in ours] == [True] * 6 + [False] * 3
    assert_same_outlines(bits, ours)
