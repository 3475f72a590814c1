import numpy as np
import pytest
from PIL import Image

from benchmarks.accuracy import mean_average_precision
from benchmarks.mosaics import write_mosaics
from fusedet.vision.drawing import class_colour
from tests.support.data import data
from tests.support.images import blank, encode, opened, with_orientation
from tests.support.server import assert_refused


@pytest.mark.parametrize("kind", ["jpeg", "png"])
def test_the_annotated_image_is_upright_with_its_boxes(server, bus, kind):
    turned = encode(
        opened(bus).transpose(Image.Transpose.ROTATE_90), "JPEG", exif=with_orientation(6)
    )
    reply, (found,) = (
        server.post(turned, format=kind, classes="bus"),
        server.detect(turned, classes="bus"),
    )
    picture = opened(reply.content)
    assert reply.headers["content-type"] == f"image/{kind}" == f"image/{picture.format.lower()}"
    assert picture.size == (810, 1080)
    on_the_line = picture.getpixel((400, round(found["box"]["y2"]) - 2))
    np.testing.assert_allclose(on_the_line, class_colour(found["class"]), atol=25)


def test_an_image_is_for_one_image(server, bus):
    reply = server.client.post("/v1/detect?format=png", files=[("file", bus)] * 2)
    assert_refused(reply, 400, "invalid_parameter", "one image")
    assert_refused(server.post(bus, format="gif"), 400, "invalid_parameter", "jpeg")
    assert_refused(
        server.post(blank(70_000, 1, "PNG"), format="jpeg"), 413, "image_too_large", "png"
    )


def test_a_small_image_is_not_tiled(server, bus):
    small = encode(opened(bus).resize((480, 640)))
    assert server.detect(small, tile=True) == server.detect(small)


def test_tiles_find_no_trains_inside_the_bus(server, bus):
    found = server.detect(encode(opened(bus).resize((1215, 1620)), "BMP"), tile=True, conf=0.3)
    assert [each["name"] for each in found] == ["bus"] + ["person"] * 4


def test_tiles_find_clearly_more_in_mosaics(server, tmp_path):
    write_mosaics(data("coco"), tmp_path)
    plain, tiled = (
        mean_average_precision(server.url, tmp_path, *each) for each in ([], ["--tile"])
    )
    print(f"mAP50-95 on mosaics: {plain:.4f} whole, {tiled:.4f} in tiles")
    assert tiled > plain + 0.1 and tiled > 0.36
