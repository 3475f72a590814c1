import struct
import tracemalloc
import zlib

import cv2
import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageOps

from fusedet.core.errors import Refusal
from fusedet.vision.decoding import decode_file, open_image
from tests.support.images import (
    blank,
    claiming,
    encode,
    noise,
    opened,
    png_chunk,
    tiff,
    with_orientation,
)

RGB = noise()
DEEP, GREY, PNG = RGB.astype("u2") * 257, RGB[..., 0], encode(RGB)
PLANAR, AS_GDAL = {"planarconfig": "separate"}, {"photometric": "minisblack"}
XMP = b"XML:com.adobe.xmp\0\1\0\0\0"  # compressed


def planes(levels):
    return levels.transpose(2, 0, 1)


def deep_png(levels):
    return cv2.imencode(".png", levels[..., ::-1] if levels.ndim == 3 else levels)[1].tobytes()


def png_with(*chunks):
    return PNG[:33] + b"".join(chunks) + PNG[33:]


def assert_refused(file, code, words, step=decode_file):
    with pytest.raises(Refusal, match=words) as refusal:
        step(file)
    assert refusal.value.code == code


def cases(**files):
    return pytest.mark.parametrize("file", files.values(), ids=files)


@cases(
    planar=tiff(planes(DEEP), **PLANAR),
    bands=tiff(DEEP, **AS_GDAL),
    planar_8_bit_bands=tiff(planes(RGB), **PLANAR, **AS_GDAL),
    bands_with_alpha=tiff(np.dstack([DEEP, DEEP[..., 0]]), extrasamples=[0, 0, 2], **AS_GDAL),
    infrared=tiff(np.dstack([DEEP, DEEP[..., :2]]), extrasamples=[0, 0]),
    tiled_lzw=tiff(DEEP, tile=(48, 64), compression="lzw", predictor=True, **AS_GDAL),
    big_endian_bigtiff=tiff(DEEP, bigtiff=True, byteorder=">", compression="zstd"),
    half_floats=tiff((RGB / 255).astype("f2")),
    floats=tiff((RGB / 255).astype("f4"), compression="zlib", predictor=True),
    doubles=tiff(planes(RGB / 255), **PLANAR),
    inks=encode(Image.fromarray(RGB).convert("CMYK"), "TIFF"),
    png=deep_png(DEEP),
    long_xmp=png_with(png_chunk(b"iTXt", XMP + zlib.compress(b"<li/>" * 1_000_000))),
    long_profile=png_with(png_chunk(b"iCCP", b"printer\0\0" + zlib.compress(bytes(3 << 20)))),
    broken_text=png_with(png_chunk(b"zTXt", b"Comment\0\0not deflate")),
)
def test_a_file_gives_the_plain_files_pixels(file):
    np.testing.assert_array_equal(decode_file(file), RGB)


@cases(
    deep=tiff(DEEP[..., 0]),
    white_is_zero=tiff(~DEEP[..., 0], photometric="miniswhite"),
    with_alpha=tiff(DEEP[..., :2], extrasamples=[2], **AS_GDAL),
    png=deep_png(DEEP[..., 0]),
)
def test_grey_gives_three_equal_channels(file):
    np.testing.assert_array_equal(decode_file(file), np.dstack([GREY] * 3))


def test_12_bits_are_scaled_if_the_file_says_so():
    packed = np.array([[0xFF, 0xF8, 0x00]], "u1")  # 4095 and 2048
    assert decode_file(tiff(packed, {"BitsPerSample": 12, "ImageWidth": 2})).tolist() == [
        [[255] * 3, [128] * 3]
    ]


def test_floats_may_overshoot_a_little_and_have_gaps():
    levels = np.array([[-0.02, 0.2, 1.03, np.nan, -9999]], "f4")
    file = tiff(levels, extratags=[(42113, "s", 0, "-9999")])  # GDAL's mark for no data
    assert decode_file(file)[0, :, 0].tolist() == [0, 51, 255, 0, 0]


@cases(
    **{kind: tiff(GREY.astype(kind)) for kind in ("i2", "i4", "u4", "f4", "f8")},
    colour_floats=tiff(RGB.astype("f4") / 100),
    signed_floats=tiff(RGB.astype("f4") / 128 - 1),
    tiff_of_12_in_16=tiff(DEEP >> 4),
    png_of_12_in_16=deep_png(DEEP[..., 0] >> 4),
    colour_png_of_8_in_16=deep_png(DEEP >> 8),
)
def test_ambiguous_levels_are_named(file):
    assert_refused(file, "not_an_image", r"levels is ambiguous: they are \w+, from -?\d+ to \d")


@cases(tiff=tiff(DEEP * 0), png=deep_png(DEEP * 0))
def test_black_is_not_ambiguous(file):
    assert not decode_file(file).any()


def test_bands_of_unknown_colours_are_named():
    assert_refused(tiff(np.dstack([DEEP] * 2), **AS_GDAL), "not_an_image", "it has 6 bands")


@cases(
    jpeg_of_12_bits=imagecodecs.jpeg8_encode(DEEP >> 4),
    tiff_of_jpeg_2000=tiff(RGB, {"Compression": 34712}),
    complex_tiff=tiff(GREY.astype("c8")),
    deep_planar_inks=tiff(np.stack([DEEP[..., 0]] * 4), photometric="separated", **PLANAR),
    bmp_of_png=(bmp := blank(8, 8, "BMP"))[:30] + b"\5" + bmp[31:],
)
def test_a_sound_file_of_another_kind_is_not_called_damaged(file):
    assert_refused(file, "not_an_image", "not supported")


def test_text_is_no_bitmap():
    assert_refused(b"BMW, Fiat and other makes\n" * 9, "not_an_image", "not an image")


@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "jpeg"])
def test_a_tiff_with_data_missing_is_damaged(compression):
    file = tiff(RGB, compression=compression, rowsperstrip=16)
    taller = tiff(RGB, {"ImageLength": 128}, compression=compression, rowsperstrip=16)
    for each in file[:8], file[:100], file[: len(file) // 2], file[:-200], taller:
        assert_refused(each, "damaged_image", "cut short")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("mode", ["RGB", "P"])
def test_a_tiff_is_turned_upright_once(orientation, mode):
    picture, exif = Image.fromarray(RGB).convert(mode), with_orientation(orientation)
    upright = ImageOps.exif_transpose(opened(encode(picture, exif=exif))).convert("RGB")
    np.testing.assert_array_equal(decode_file(encode(picture, "TIFF", exif=exif)), upright)


@cases(
    long_xmp=png_with(
        png_chunk(b"iTXt", XMP + zlib.compress(b" " * (2 << 20) + b'tiff:Orientation="6"'))
    ),
    imagemagick=png_with(
        png_chunk(
            b"zTXt",
            b"Raw profile type exif\0\0"
            + zlib.compress(b"\nexif\n32\n" + with_orientation(6).tobytes().hex().encode()),
        )
    ),
)
def test_the_orientation_in_a_pngs_text_is_applied(file):
    np.testing.assert_array_equal(decode_file(file), np.rot90(RGB, -1))


def test_a_gifs_comment_and_later_frames_change_nothing():
    first = Image.fromarray(RGB).convert("P")
    options = {"comment": b"," * 9999, "loop": 0, "transparency": 3, "disposal": 2}
    file = encode(first, "GIF", save_all=True, append_images=[first.rotate(180)], **options)
    np.testing.assert_array_equal(decode_file(file), opened(file).convert("RGB"))


@pytest.mark.parametrize(
    ("kind", "length", "limit"),
    [
        *((kind, 120_000_000, "100,000") for kind in ("PNG", "BMP", "TIFF")),
        *((kind, 100_001, "100,000") for kind in ("PNG", "WEBP")),
        ("JPEG", 65_535, "65,500"),
        ("AVIF", 40_000, "32,768"),
    ],
)
def test_a_long_side_is_refused_from_the_header(kind, length, limit):
    for size in (1, length), (length, 1):
        assert_refused(claiming(kind, *size), "image_too_large", limit, open_image)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "TIFF", "GIF", "WEBP", "AVIF"])
def test_too_many_pixels_are_refused_before_pillow_sees_them(kind, monkeypatch):
    file = claiming(kind, 30_000, 30_000)
    monkeypatch.setattr(Image.core, "fill", None)  # which would make an animation's canvas
    assert_refused(file, "image_too_large", "30000 x 30000, over 120", open_image)


def test_the_longest_side_is_read():
    assert decode_file(blank(1, 100_000, "PNG")).shape == (100_000, 1, 3)


@pytest.mark.parametrize(
    ("tags", "words"),
    [
        ({"TileWidth": 1 << 16, "TileLength": 1 << 16}, "unpack to 4,295 MB, over 960 MB"),
        ({"TileWidth": 20_000, "TileLength": 20_000}, "tiles are 20000 x 20000"),
        ({"SamplesPerPixel": 60_000, "ImageWidth": 1024, "ImageLength": 1024}, "over 960 MB"),
        ({"TileWidth": 1, "TileLength": 1, "ImageWidth": 99_999}, "500,000 strips or tiles"),
    ],
)
def test_a_tiffs_tiles_and_bands_are_limited(tags, words):
    file = tiff(GREY, tags, tile=(16, 16), compression="zlib")
    assert_refused(file, "image_too_large", words, open_image)


def test_a_deep_tiff_counts_for_the_memory_that_it_takes():
    counts = [open_image(tiff(each)).budget_pixels for each in (DEEP, RGB / 255)]
    assert counts == [GREY.size, 3 * GREY.size]


@pytest.mark.parametrize("start", [b"iTXt" + XMP, b"zTXtComment\0\0", b"iCCPprinter\0\0"])
def test_a_pngs_metadata_is_limited_in_all(start):
    chunk = png_chunk(start[:4], start[4:] + zlib.compress(bytes(1_000_000)))
    assert_refused(png_with(*[chunk] * 70), "image_too_large", "over 64 MB", open_image)


def test_a_flood_of_chunks_is_refused():
    file = png_with(png_chunk(b"IDAT", b"") * 500_001)
    assert_refused(file, "image_too_large", "500,000 chunks", open_image)


def overlapping_tags(code, count=2000, length=60_000):
    """A TIFF directory whose values are all the same bytes. With no `code`, each has its own."""
    tags = [struct.pack("<HHII", code or 1000 + at, 2, length - 8, 8) for at in range(count)]
    return b"".join([b"II*\0", struct.pack("<IH", 8, count), *tags]).ljust(length, b"\0")


def test_a_tiffs_tags_are_limited():
    assert_refused(overlapping_tags(270), "image_too_large", "over 16 MB", open_image)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF"])
def test_exif_values_are_never_copied(kind):
    bomb, harmless = overlapping_tags(None), overlapping_tags(None, count=1)
    file = encode(RGB, kind, exif=b"Exif\0\0" + harmless, progressive=True)
    assert harmless in file
    file = png_with(png_chunk(b"eXIf", bomb)) if kind == "PNG" else file.replace(harmless, bomb)
    tracemalloc.start()
    try:
        assert decode_file(file).shape == RGB.shape
        assert tracemalloc.get_traced_memory()[1] < 10e6  # The values add up to 120 MB.
    finally:
        tracemalloc.stop()
