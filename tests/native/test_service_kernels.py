import platform

import av
import numpy as np
import pytest

from fusedet.runtime.cpu.gather import gather
from fusedet.runtime.gpu.kernel_arguments import CENTRE_CROP, GATHER, LETTERBOX, PICTURE
from fusedet.spec.tensor_io import Preprocessing
from fusedet.vision.cropping import centre_crop
from fusedet.vision.decoding import apply_orientation
from fusedet.vision.frames import colour_code
from fusedet.vision.geometry import place_crop, place_image
from fusedet.vision.letterbox import letterbox, resize_to_fit


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("size", [(48, 64), (31, 64), (130, 77), (9, 5), (1, 1), (1, 500)])
def test_letterbox_gives_opencvs_pixels_in_every_orientation(device, random, size, packed):
    height, width = 48, 64
    stored = random.integers(0, 256, (*size, 3), np.uint8)
    expected = (
        np.zeros((8, height, width), "i4") if packed else np.zeros((8, 3, height, width), "f4")
    )
    table = np.zeros(8, PICTURE)
    for index in range(8):
        upright = apply_orientation(stored, index + 1)
        fit = place_image(upright.shape[1], upright.shape[0], width, height)
        letterbox(upright, fit, expected[7 - index])
        table[index] = device.share(stored)[1], (*fit[:2], index + 1, *fit[2:]), 7 - index, 0
    out, address = device.share(np.zeros_like(expected))
    sizes = {"width": width, "height": height, "packed": packed}
    grid = (height * width // 256, 8)
    device.launch(
        "letterbox", LETTERBOX, grid, pictures=device.share(table)[1], out=address, **sizes
    )
    levels = [each.view("u1").astype(int) if packed else each * 255 for each in (out, expected)]
    np.testing.assert_allclose(*levels, atol=1.001)
    assert np.isclose(*levels, atol=0.01).mean() > 0.99


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize(("size", "orientation"), [((54, 73), 1), ((9, 5), 3), ((230, 177), 6)])
def test_cropping_gives_pillows_pixels(device, random, size, orientation, interpolation):
    stored = random.integers(0, 256, (*size, 3), np.uint8)
    upright = apply_orientation(stored, orientation)
    how = Preprocessing(interpolation=interpolation)
    fit = place_crop(*upright.shape[1::-1], (48, 64), how.crop)
    table = np.array([(device.share(stored)[1], (*fit[:2], orientation, *fit[2:]), 0, 0)], PICTURE)
    out, address = device.share(np.zeros((1, 3, 48, 64), "f4"))
    values = {"width": 64, "height": 48, "mean": how.mean, "deviation": how.std, "out": address}
    values |= {"pictures": device.share(table)[1], "cubic": interpolation == "bicubic"}
    device.launch("centre_crop", CENTRE_CROP, (12, 1), **values)
    errors = (
        np.abs(out - centre_crop(upright, (48, 64), how)) * np.reshape(how.std, (3, 1, 1)) * 255
    )
    assert errors.max() < 1.01 and (errors < 0.01).mean() > 0.99


@pytest.mark.parametrize("kernel", ["letterbox", "stretch"])
@pytest.mark.parametrize("is_full_range", [False, True])
@pytest.mark.parametrize("matrix", [1, 2, 5, 6, 9])
def test_nv12_gives_ffmpegs_colours_in_every_orientation(
    device, random, matrix, is_full_range, kernel
):
    luma = random.integers(16, 236, (38, 70), np.uint8)
    chroma = random.integers(16, 241, (2, 19, 35), np.uint8)
    frame = av.VideoFrame.from_ndarray(np.append(luma, chroma).reshape(-1, 70), "yuv420p")
    frame.colorspace, frame.color_range = matrix, 1 + is_full_range
    stored = frame.to_ndarray(format="rgb24")
    pixels = device.share(np.append(luma, chroma.transpose(1, 2, 0)))[1]
    table, expected = np.zeros(8, PICTURE), np.zeros((8, 48, 64), "i4")
    for index in range(8):
        upright = apply_orientation(stored, index + 1)
        fit = place_image(*upright.shape[1::-1], 64, 48, stretch=kernel == "stretch")
        letterbox(resize_to_fit(upright, fit, kernel == "stretch"), fit, expected[index])
        colours = colour_code(matrix, is_full_range)
        table[index] = pixels, (*fit[:2], index + 1, *fit[2:]), index, colours
    out, address = device.share(np.zeros_like(expected))
    sizes = {"width": 64, "height": 48, "packed": True}
    device.launch(kernel, LETTERBOX, (12, 8), pictures=device.share(table)[1], out=address, **sizes)
    levels = 0 if platform.machine() == "x86_64" else 3  # FFmpeg rounds otherwise elsewhere.
    np.testing.assert_allclose(out.view("u1").astype(int), expected.view("u1"), atol=levels)


@pytest.mark.parametrize("orientation", [1, 7])
@pytest.mark.parametrize("size", [(48, 64), (31, 64), (230, 177), (40, 50), (9, 5), (1, 500)])
def test_stretching_gives_pillows_pixels(device, random, size, orientation):
    stored = random.integers(0, 256, (*size, 3), np.uint8)
    upright = apply_orientation(stored, orientation)
    fit = place_image(upright.shape[1], upright.shape[0], 64, 48, stretch=True)
    table = np.array([(device.share(stored)[1], (*fit[:2], orientation, *fit[2:]), 0, 0)], PICTURE)
    out, address = device.share(np.zeros((48, 64, 4), "u1"))
    sizes = {"width": 64, "height": 48, "packed": True}
    device.launch(
        "stretch", LETTERBOX, (12, 1), pictures=device.share(table)[1], out=address, **sizes
    )
    np.testing.assert_array_equal(out[..., :3], resize_to_fit(upright, fit, antialias=True))


@pytest.mark.parametrize(
    ("dtype", "slotted", "width"), [("i4", True, 0), ("i4", False, 51), ("i8", False, 32)]
)
@pytest.mark.parametrize("found", [[0, 0, 0], [5, 0, 300, 1], [0, 40]])
def test_gather(device, random, dtype, slotted, width, found):
    batch, candidates, classes = len(found), 300, 7
    boxes = random.random((batch, candidates, 4), "f4")
    scores = random.random((batch, candidates, classes), "f4")
    max_det = np.array([300, 10, 280, 300][:batch], "i4")
    rows = []
    for image, count in enumerate(found):
        picks = sorted(
            random.permutation(candidates)[:count], key=lambda i: -scores[image, i].max()
        )
        rows += [(image, scores[image, pick].argmax() * (image % 2), pick) for pick in picks]
        rows += [(-1, -1, -1)] * (candidates - count) * slotted
    selected = np.array(rows, dtype).reshape(-1, 3)
    counts, counts_address = device.share(np.full(batch, -5, "i4"))
    detections, detections_address = device.share(np.zeros((batch * candidates, 6 + width), "f4"))
    inputs = {"selected": selected, "boxes": boxes, "scores": scores, "max_det": max_det}
    inputs["extras"] = random.random((batch, candidates, width), "f4")
    device.launch(
        "gather",
        GATHER,
        (batch, 1),
        **{name: device.share(array)[1] for name, array in inputs.items()},
        counts=counts_address,
        detections=detections_address,
        rows=len(selected),
        words_per_index=selected.itemsize // 4,
        slotted=slotted,
        candidates=candidates,
        classes=classes,
        extra_width=width,
    )
    assert counts.tolist() == np.minimum(found, max_det).tolist()
    np.testing.assert_array_equal(detections[: counts.sum()], gather(**inputs)[1])
    assert not detections[counts.sum() :].any()
