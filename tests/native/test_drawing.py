"""Drawing on the GPU gives the picture that the CPU draws."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from fusedet.core.errors import GpuError
from fusedet.runtime.drawing_jobs import pack_drawing
from fusedet.runtime.local import pack_batch, split_output
from fusedet.spec.params import NmsParams, pack_params
from fusedet.vision.decoding import decode_file
from fusedet.vision.drawing import draw_detections, encode_image, lay_out
from fusedet.vision.jpeg import read_plain_jpeg
from tests.native import emulated_cuda
from tests.support.images import encode, opened, with_orientation
from tests.support.task_networks import smooth_picture

pytest.importorskip("cuda.bindings")
from fusedet.runtime.gpu import cuda_jpeg, drawing_runner, jpeg_encoder, preprocessing
from fusedet.runtime.gpu.kernel_arguments import PICTURE

FOUND = [(1, "dog", 0.9, (10.4, 30.6, 70.2, 55)), (0, "cat", 0.5, (0, 0, 999, 41))]
GPU = [pytest.param(each, marks=pytest.mark.gpu) for each in ("nvjpeg", "cuda")]


@pytest.fixture(params=["emulator", *GPU])
def decoder(request, monkeypatch):
    if request.param == "emulator":
        emulated_cuda.install(monkeypatch, cuda_jpeg, drawing_runner, jpeg_encoder, preprocessing)
    else:
        from fusedet.runtime.gpu.cuda import current_gpu

        current_gpu()
    return request.param


def jpeg(seed=0, size=(96, 64), **options):
    return encode(smooth_picture(*size, seed), "JPEG", **options)


def drawn(decoder, *drawings):
    inputs = []
    for file, found in drawings:
        header = read_plain_jpeg(file)
        inputs.append(pack_drawing(header, lay_out(header[:2], found)))
    jobs, _held = pack_batch(inputs, pack_params(NmsParams(), None, 1), 1)
    stream = preprocessing.Stream()
    preprocessor = preprocessing.Preprocessor(stream, 16, decoder.replace("emulator", "cuda"))
    return split_output(drawing_runner.DrawingRunner(stream, 16).run(jobs, preprocessor))


def assert_as_on_cpu(decoder, file, found, result):
    expected, ours = draw_detections(decode_file(file), found), opened(bytes(result))
    if decoder != "nvjpeg":  # whose pixels differ a little from libjpeg's
        assert bytes(result) == encode_image(expected, "jpeg")
    by_cpu = opened(encode_image(expected, "jpeg"))
    assert (ours.layer, ours.quantization) == (by_cpu.layer, by_cpu.quantization)
    errors = [np.abs(np.asarray(each, int) - expected).mean() for each in (ours, by_cpu)]
    assert errors[0] < errors[1] + 1


def varied_drawings():
    drawings = [
        (jpeg(at, (96 + 9 * at, 64), exif=with_orientation(at + 1)), FOUND[: (at + 2) % 3])
        for at in range(8)
    ]
    return [*drawings, (encode(Image.new("L", (40, 33), 90), "JPEG"), FOUND)]


def test_every_orientation_size_and_number_of_boxes(decoder):
    drawings = varied_drawings()
    for drawing, result in zip(drawings, drawn(decoder, *drawings), strict=True):
        assert_as_on_cpu(decoder, *drawing, result)


def encode_losslessly(_encoder, pictures, sizes):
    """As PNGs, with the orientation in which the pixels are stored."""
    table = np.zeros(len(sizes), PICTURE)
    emulated_cuda.Stream().download(table.ctypes.data, pictures, table.nbytes)
    for pixels, (width, height, turn, *_) in zip(table["pixels"], table["geometry"], strict=True):
        levels = np.zeros((width, height, 3) if turn >= 5 else (height, width, 3), np.uint8)
        emulated_cuda.Stream().download(levels.ctypes.data, int(pixels), levels.nbytes)
        yield encode(Image.fromarray(levels), "PNG", exif=with_orientation(int(turn)))


@pytest.mark.parametrize("decoder", ["emulator"], indirect=True)
def test_the_pixels_are_exactly_the_cpus_before_encoding(decoder, monkeypatch):
    """A JPEG's rounding could hide a small error."""
    monkeypatch.setattr(jpeg_encoder.JpegEncoder, "encode", encode_losslessly)
    drawings = varied_drawings()
    for (file, found), result in zip(drawings, drawn(decoder, *drawings), strict=True):
        ours = ImageOps.exif_transpose(opened(bytes(result)))
        np.testing.assert_array_equal(ours, draw_detections(decode_file(file), found))


def test_a_batch_that_goes_through_in_parts(decoder, monkeypatch):
    monkeypatch.setattr(preprocessing, "POOL_BYTES", 60_000 if decoder == "nvjpeg" else 150_000)
    drawings = [(jpeg(seed), FOUND) for seed in range(5)]
    for drawing, result in zip(drawings, drawn(decoder, *drawings), strict=True):
        assert_as_on_cpu(decoder, *drawing, result)


def test_a_batch_that_is_encoded_in_groups(decoder, monkeypatch):
    monkeypatch.setattr(jpeg_encoder, "_MAX_BLOCKS", 3 * 25 * 8)
    drawings = [(jpeg(at, (width, 64)), FOUND) for at, width in enumerate((200, 200, 96, 96, 200))]
    for drawing, result in zip(drawings, drawn(decoder, *drawings), strict=True):
        assert_as_on_cpu(decoder, *drawing, result)


@pytest.mark.parametrize("size", [(1, 1), (8, 8), (7, 300), (333, 251)])
def test_noise_and_plain_pictures_of_any_size(decoder, size):
    noise = np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), np.uint8)
    pictures = Image.fromarray(noise), Image.new("RGB", size, "white"), smooth_picture(*size, 0)
    files = [encode(each, "JPEG", quality=100, subsampling=0) for each in pictures]
    drawings = [(file, found) for file in files for found in ([], FOUND)]
    for drawing, result in zip(drawings, drawn(decoder, *drawings), strict=True):
        assert_as_on_cpu(decoder, *drawing, result)


def longest_codes(counts):
    return [16] * sum(counts)


@pytest.mark.parametrize("limit", [("_codes", longest_codes), ("_OUTPUT_BYTES", 3000)])
def test_a_block_or_a_file_with_no_room_is_left_to_the_cpu(decoder, limit, monkeypatch):
    monkeypatch.setattr(jpeg_encoder, *limit)
    monkeypatch.setattr(jpeg_encoder, "_MAX_BLOCKS", 3 * 12 * 8)
    noise = Image.fromarray(np.random.default_rng(0).random((64, 96)) < 0.5)
    pictures = noise.convert("RGB"), Image.new("RGB", (96, 64), "white")
    large, small = drawn(decoder, *[(encode(each, "JPEG", quality=100), []) for each in pictures])
    assert large is None
    assert opened(bytes(small)).size == (96, 64)


def test_more_marks_than_the_first_buffer_holds(decoder, monkeypatch):
    monkeypatch.setattr(drawing_runner, "MAX_MARK_BYTES", 100)
    drawings = [(jpeg(seed), FOUND) for seed in range(3)]
    for drawing, result in zip(drawings, drawn(decoder, *drawings), strict=True):
        assert_as_on_cpu(decoder, *drawing, result)


def test_a_corrupt_file_gives_no_picture(decoder):
    spoilt = jpeg()[:-200] + b"\xff\x00" * 99 + jpeg()[-2:]
    before, bad, after = drawn(decoder, (jpeg(1), FOUND), (spoilt, FOUND), (jpeg(2), FOUND))
    assert bad is None
    assert_as_on_cpu(decoder, jpeg(1), FOUND, before)
    assert_as_on_cpu(decoder, jpeg(2), FOUND, after)


@pytest.mark.parametrize("failing", ["__init__", "encode"])
def test_if_the_encoder_fails_the_cpu_is_left_to_draw(decoder, failing, monkeypatch, caplog):
    def fail(*_):
        raise GpuError("No room.")

    drawing_runner._warn_once.cache_clear()
    monkeypatch.setattr(drawing_runner.JpegEncoder, failing, fail)
    assert drawn(decoder, (jpeg(), FOUND), (jpeg(), [])) == [None, None]
    assert caplog.messages == ["An annotated image is left to the CPU. No room."]


def test_too_much_to_draw_is_left_to_the_cpu():
    header = read_plain_jpeg(jpeg())._replace(width=3840, height=2160)
    assert pack_drawing(header, lay_out(header[:2], FOUND))
    assert pack_drawing(header, lay_out(header[:2], FOUND * 30)) is None
