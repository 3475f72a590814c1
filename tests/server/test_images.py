import io
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from PIL import Image

from benchmarks.accuracy import unmatched
from tests.support.data import assert_bus_table, data
from tests.support.images import blank, claiming, encode, noise, opened, tiff, with_orientation
from tests.support.server import assert_refused

FINE = {"quality": 95}
FORMS = {
    "4:4:4": lambda p: encode(p, "JPEG", subsampling=0, **FINE),
    "4:2:2": lambda p: encode(p, "JPEG", subsampling=1, **FINE),
    "4:1:1": lambda p: with_opencv(
        p, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411
    ),
    "4:4:0": lambda p: with_opencv(
        p, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_440
    ),
    "restart markers": lambda p: with_opencv(p, cv2.IMWRITE_JPEG_RST_INTERVAL, 7),
    "progressive": lambda p: encode(p, "JPEG", progressive=True, **FINE),
    "grey": lambda p: encode(p.convert("L"), "JPEG", **FINE),
    "CMYK": lambda p: encode(p.convert("CMYK"), "JPEG", **FINE),
    "RGB JPEG": lambda p: encode(p, "JPEG", keep_rgb=True, **FINE),
    "trailing data": lambda p: encode(p, "JPEG", **FINE) + b"a motion photo's video" * 99,
    "multi-picture": lambda p: encode(
        p, "MPO", save_all=True, append_images=[p.rotate(180)], **FINE
    ),
    "odd size": lambda p: encode(p.crop((0, 0, 803, 1077)), "JPEG", **FINE),
    "alpha": lambda p: encode(p.convert("RGBA")),
    "palette": lambda p: encode(p.convert("P")),
    "WebP": lambda p: encode(p, "WEBP"),
    "BMP": lambda p: encode(p, "BMP"),
    "TIFF": lambda p: encode(p, "TIFF", compression="tiff_lzw"),
    "GIF": lambda p: encode(p, "GIF", save_all=True, append_images=[p.rotate(180)]),
    "AVIF": lambda p: encode(p, "AVIF", speed=10),
}
TO_STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def with_opencv(picture, *options):
    return cv2.imencode(".jpg", np.asarray(picture)[..., ::-1], options)[1].tobytes()


def assert_same_boxes(results, expected):
    assert len(expected) >= 4 and len(results) == len(expected)
    assert not unmatched(results, expected, least_iou=0.95)


@pytest.mark.parametrize("form", FORMS)
def test_a_file_gives_the_boxes_of_a_clean_copy(server, bus, form):
    file = FORMS[form](opened(bus))
    clean = encode(opened(file).convert("RGB"), "BMP")
    assert_same_boxes(server.detect(file, conf=0.6), server.detect(clean, conf=0.6))


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_16_bits_are_scaled_not_clipped(server, bus, mode):
    picture = opened(bus).convert(mode)
    deep = np.atleast_3d(picture)[..., ::-1].astype(np.uint16) * 257
    assert_same_boxes(
        server.detect(cv2.imencode(".png", deep)[1].tobytes()), server.detect(encode(picture))
    )


def test_tiffs_and_long_metadata_give_the_plain_files_boxes(server):
    files = {path.name: path.read_bytes() for path in data("cases/images").iterdir()}
    plain = server.detect(files.pop("plain.png"))
    assert len(plain) >= 4 and server.detect_all(list(files.values())) == [plain] * 4


@pytest.mark.parametrize("orientation", [1, 6])
def test_heic(server, bus, orientation):
    encoder = pytest.importorskip("pillow_heif")
    stored = opened(bus).transpose(TO_STORED[6]) if orientation == 6 else opened(bus)
    heif = encoder.from_pillow(stored)
    heif.info["exif"] = with_orientation(orientation).tobytes()
    heif.save(file := io.BytesIO(), quality=80, enc_params={"preset": "ultrafast"})
    assert not unmatched(
        server.detect(bus, conf=0.6), server.detect(file.getvalue()), tolerance=0.04
    )


@pytest.mark.parametrize(
    ("orientation", "kind"),
    [
        *((each, "JPEG") for each in TO_STORED),
        *((6, kind) for kind in ("progressive", "PNG", "WEBP", "TIFF", "AVIF")),
    ],
)
def test_boxes_refer_to_the_upright_image(server, bus, orientation, kind):
    options = {
        "progressive": kind == "progressive",
        "exif": with_orientation(orientation),
        "speed": 10,
        **FINE,
    }
    if kind == "TIFF":
        del options["quality"]
    file = encode(
        opened(bus).transpose(TO_STORED[orientation]),
        kind.replace("progressive", "JPEG"),
        **options,
    )
    image = server.post(file, conf=0.6).json()["images"][0]
    assert image["shape"] == [1080, 810]
    assert not unmatched(server.detect(bus, conf=0.6), image["results"], tolerance=0.04)


def test_public_files_of_every_kind_are_taken(server):
    for path in data("formats/exif").glob("*.jpg"):
        height, width = server.post(path.read_bytes()).json()["images"][0]["shape"]
        assert (width > height) == ("landscape" in path.name.lower()), path
    files = [path.read_bytes() for path in sorted(data("formats/pngsuite").glob("bas*.png"))]
    assert len(files) >= 15 and len(server.detect_all(files)) == len(files)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("size", [(1, 1), (5000, 1), (1, 5000), (17, 16), (16000, 16)])
def test_extreme_shapes(server, size, kind):
    image = server.post(blank(*size, kind)).json()["images"][0]
    assert (image["shape"], image["results"]) == ([size[1], size[0]], [])


def test_large_photos(server, bus):
    large = encode(opened(bus).resize((4050, 5400), Image.Resampling.BILINEAR), "JPEG")
    for results in server.detect_all([large] * 4):
        assert_bus_table(results, scale=5, confidence=0.06, pixels=8)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF"])
def test_a_file_cut_short_is_refused(server, kind):
    file = encode(noise(), kind)
    assert_refused(server.post(file[: len(file) // 2]), 400, "damaged_image", "cut short")


def test_the_pixel_limit_is_applied_to_the_header(server):
    png, jpeg = bytearray(blank(8, 8, "PNG")), bytearray(blank(8, 8))
    struct.pack_into(">II", png, 16, 11_000, 11_000)
    struct.pack_into(">I", png, 29, zlib.crc32(png[12:29]))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, 11_000, 11_000)
    for file in (png, jpeg):
        assert_refused(server.post(bytes(file)), 413, "image_too_large", "11000 x 11000")


def test_a_thin_image_and_ambiguous_levels_are_refused(server):
    assert_refused(server.post(claiming("PNG", 1, 120_000_000)), 413, "image_too_large", "100,000")
    assert_refused(server.post(tiff(noise().astype("f4"))), 415, "not_an_image", "ambiguous")


def corruptions():
    """Featureless pictures of the bus's size, so that any box in them is the bus's."""
    file, random = encode(noise(810, 1080) // 32 + 110, "JPEG"), np.random.default_rng(0)
    scan = file.index(b"\xff\xda") + 14
    yield from (file[:end] + b"\xff\xd9" for end in (scan + 1, scan + 300, len(file) // 3))
    yield file[: scan + 300] + b"\xff\xd9" + file[scan + 300 :]
    yield file[: scan + 300] + b"\xff\xd3" + file[scan + 300 :]
    yield file[: scan + 300] + b"\xff\x00" * 5000 + b"\xff\xd9"
    for _ in range(10):  # in the tables
        damaged = bytearray(file)
        damaged[random.integers(file.index(b"\xff\xc4"), scan)] = random.integers(256)
        yield bytes(damaged)


def test_a_corrupt_jpeg_neither_harms_nor_shows_another_request(server, bus):
    files = [
        file
        for corrupt in corruptions()
        for file in [bus] * (6 if server.on_gpu else 1) + [corrupt]
    ]
    for threads in (1, 16) if server.on_gpu else (4,):
        with ThreadPoolExecutor(threads) as pool:
            for file, reply in zip(files, pool.map(server.post, files), strict=True):
                if file is bus:
                    assert_bus_table(reply.json()["images"][0]["results"])
                elif reply.status_code == 200:
                    assert not {"bus", "person"} & {
                        each["name"] for each in reply.json()["images"][0]["results"]
                    }
                else:
                    assert_refused(reply, 400, "damaged_image")
    assert server.metric("restarts_total") == 0


def test_only_baseline_jpegs_reach_nvjpeg(server, bus):
    expected = server.client.get("/v1/models").json()["jpegDecoder"] == "nvjpeg"
    before = server.metric("images_total", decoder="nvjpeg")
    server.detect_all(
        [FORMS[form](opened(bus)) for form in ("4:2:2", "progressive", "CMYK", "BMP")]
    )
    assert server.metric("images_total", decoder="nvjpeg") - before == expected
