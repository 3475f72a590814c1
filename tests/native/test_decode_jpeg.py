"""`--decoder cuda`, from job records to the engine's input."""

import itertools

import numpy as np
import pytest
from PIL import Image

from fusedet.builder.verify import draw_image
from fusedet.runtime.local import pack_batch
from fusedet.spec.detector_io import DetectorIO
from fusedet.spec.params import NmsParams, pack_params
from fusedet.tasks.detect import prepare_image
from fusedet.vision.decoding import decode_file
from fusedet.vision.geometry import place_image
from fusedet.vision.jpeg import read_plain_jpeg
from fusedet.vision.letterbox import letterbox
from fusedet.vision.limits import MAX_GPU_JPEG_SIDE
from tests.native import emulated_cuda
from tests.native.test_check_scan import is_whole, stripped, with_restarts
from tests.support.data import data
from tests.support.images import encode, noise

pytest.importorskip("cuda.bindings")
from fusedet.runtime.gpu import cuda, cuda_jpeg, preprocessing


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def decode(request, monkeypatch):
    """Letterboxes files or pixels to a size. A file that was not decoded gives None."""
    monkeypatch.setattr(preprocessing, "POOL_BYTES", 5 << 20)  # Batches then go in parts.
    if request.param == "gpu":
        cuda.current_gpu()
    else:
        emulated_cuda.install(monkeypatch, preprocessing, cuda_jpeg)
    stream = preprocessing.Stream()
    preprocessor = preprocessing.Preprocessor(stream, 256, "cuda")

    def run(images, height, width):
        layout = DetectorIO(height=height, width=width, classes=1, candidates=1, pixels="packed")
        read = [read_plain_jpeg(each) if isinstance(each, bytes) else each for each in images]
        inputs = [prepare_image(layout, each) for each in read]
        jobs, _held = pack_batch(inputs, pack_params(NmsParams(), None, 1), 1)
        out = preprocessing.PinnedMemory(len(images) * height * width * 4)
        preprocessor.enqueue(jobs, layout, out.address)
        undecoded = preprocessor.undecoded(len(images))
        packed = out.array.view(np.int32).reshape(-1, height, width).copy()
        return [None if at in undecoded else each for at, each in enumerate(packed)]

    return run


def on_cpu(image, height, width):
    pixels = decode_file(image, 10**8) if isinstance(image, bytes) else image
    out = np.empty((height, width), np.int32)
    letterbox(pixels, place_image(*pixels.shape[1::-1], width, height), out)
    return out


def assert_as_libjpeg(decode, images, *size):
    for at, (ours, image) in enumerate(zip(decode(images, *size), images, strict=True)):
        np.testing.assert_array_equal(ours, on_cpu(image, *size), f"image {at}")


@pytest.mark.parametrize("size", [(16, 16), (17, 31), (50, 18), (121, 200)])
def test_every_pixel_is_libjpegs(decode, size):
    drawn, files = draw_image(0, 240, 320)[: size[0], : size[1]], []
    for image in drawn, np.asarray(noise(*size[::-1])):
        files += [encode(image[..., 0], "JPEG"), *(with_restarts(image, n) for n in (1, 5, 999))]
        for subsampling, quality in itertools.product((0, 1, 2), (5, 85, 100)):
            options = {"subsampling": subsampling, "quality": quality, "optimize": quality == 85}
            files.append(encode(image, "JPEG", **options))
    assert_as_libjpeg(decode, files, *size)


def test_real_photos_give_libjpegs_pixels(decode):
    files = [path.read_bytes() for path in sorted(data("coco/images").glob("*.jpg"))[::12]]
    assert_as_libjpeg(decode, list(filter(read_plain_jpeg, files)), 640, 640)


def test_a_batch_may_mix_pixels_with_files_of_any_orientation(decode):
    images = []
    for orientation in range(1, 9):
        exif, drawn = Image.Exif(), draw_image(orientation, 64, 40)
        exif[0x0112] = orientation
        images += [encode(drawn, "JPEG", exif=exif), drawn]
    assert_as_libjpeg(decode, images, 64, 64)


@pytest.mark.parametrize("interval", [0, 3])
def test_damaged_data_is_decoded_only_if_it_is_whole(decode, random, interval):
    file = stripped(with_restarts(draw_image(1, 48, 80), interval))
    files = []
    for at in random.integers(file.index(b"\xff\xda") + 15, len(file) - 2, 30).tolist():
        flipped = bytes([file[at] ^ 1 << random.integers(8)])
        for middle in flipped, b"", b"\xff\xd1", b"\xff\0" * 4, file[at:-2] * 3:
            files.append(file[:at] + middle + file[at + 1 :])
        files.append(file[:at] + b"\xff\xd9")
    *found, last = decode([*files, file], 48, 80)
    assert [each is not None for each in found] == list(map(is_whole, files))
    np.testing.assert_array_equal(last, on_cpu(file, 48, 80))


def test_a_damaged_header_never_shows_or_spoils_another_image(decode, random):
    file, damaged = stripped(encode(noise(48, 32), "JPEG")), []
    for at in range(2, file.index(b"\xff\xda") + 14):
        changed = file[:at] + bytes([random.integers(256)]) + file[at + 1 :]
        if (at < 200 or at % 8 == 0) and (jpeg := read_plain_jpeg(changed)) and max(jpeg[:2]) < 300:
            damaged.append(changed)
    runs = []
    for seed in 1, 2:
        decode([encode(noise(600, 500, seed), "JPEG")], 32, 48)  # leaves its data in the pool
        *found, last = decode([*damaged, file], 32, 48)
        np.testing.assert_array_equal(last, on_cpu(file, 32, 48))
        runs.append([None if each is None else each.tobytes() for each in found])
    assert runs[0] == runs[1] and 10 < runs[0].count(None) < len(damaged) - 100


def test_the_largest_file_fits_in_the_pool():
    most = preprocessing.MAX_JPEG_PIXELS["cuda"]
    jobs = np.ones(MAX_GPU_JPEG_SIDE, [("geometry", "i4", (2,)), ("is_jpeg", "u2")])
    jobs["geometry"][:, 0] = widths = np.arange(1, MAX_GPU_JPEG_SIDE + 1)
    jobs["geometry"][:, 1] = np.minimum(most // widths, MAX_GPU_JPEG_SIDE)
    workspace = cuda_jpeg.CudaJpegDecoder.workspace_bytes(jobs).max()
    assert 3 * most + preprocessing.MAX_JPEG_BYTES + 256 + workspace <= preprocessing.POOL_BYTES
